#include "text/grammar/compiler.h"

#include <list>
#include <mutex>

#include "text/grammar/child_compiler.h"
#include "text/grammar/compiled.h"
#include "text/grammar/limits.h"
#include "util/json.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using grammars::Automaton;
using grammars::ChildCompiler;

// A structural tag may give a token by its name. XGrammar gets the id, as it has no vocabulary.
absl::Status ReplaceTokenNames(Json& format, const Tokenizer& tokenizer) {
  if (!format.is_structured()) return absl::OkStatus();
  const Json* type = FindMember(format, "type");
  const Json* name = FindMember(format, "token");
  if (type != nullptr && *type == "token" && name != nullptr && name->is_string()) {
    const std::optional<TokenId> id = tokenizer.FindToken(name->get<std::string>());
    if (!id) return Invalid("the tokenizer has no token ", PreviewJson(*name));
    format["token"] = *id;
  }
  for (const auto& member : format.items()) {
    if (member.key() != "json_schema")
      RETURN_IF_ERROR(ReplaceTokenNames(member.value(), tokenizer));
  }
  return absl::OkStatus();
}

absl::StatusOr<GrammarSource> PrepareSource(GrammarSource source, const Tokenizer& tokenizer) {
  if (source.text.size() > grammars::kMaxSourceBytes) {
    return Invalid("it has ", source.text.size(), " bytes; the limit is ",
                   grammars::kMaxSourceBytes >> 20, " MiB");
  }
  if (FindInvalidUtf8(source.text) != std::string::npos) return Invalid("it is not UTF-8");
  // XGrammar would take it for the end.
  if (source.text.find('\0') != std::string::npos)
    return Invalid("it has a NUL character; write that as \\u0000");
  if (source.kind == GrammarSource::Kind::kStructuralTag) {
    ASSIGN_OR_RETURN(Json tag, ParseJson(source.text, INT64_MAX, LongIntegers::kKept));
    RETURN_IF_ERROR(ReplaceTokenNames(tag, tokenizer));
    source.text = DumpJson(tag);
  }
  return source;
}

absl::Status CheckAutomaton(const Automaton& automaton, int vocab_size) {
  for (const grammars::Edge& edge : automaton.edges) {
    if (edge.kind == grammars::Edge::Kind::kToken && (edge.what < 0 || edge.what >= vocab_size))
      return Invalid("it names token ", edge.what, ", and the model has ", vocab_size);
  }
  if (grammars::StateTable(automaton).start() == grammars::StateTable::kTooAmbiguous)
    return Invalid("a text can start in too many ways; the limit is about ",
                   grammars::kMaxStateWork, " transitions");
  return absl::OkStatus();
}

// As many processes as there have been calls at once.
class ChildPool {
 public:
  explicit ChildPool(grammars::CompileLimits limits) : limits_(limits) {}

  absl::StatusOr<Automaton> Compile(const GrammarSource& source) {
    // Someone may have killed the process, or signalled it before it was ready to ignore that.
    constexpr int kAttempts = 3;
    absl::StatusOr<Automaton> result = TryOnce(source, /*may_reuse=*/true);
    for (int attempt = 1; attempt < kAttempts && absl::IsUnavailable(result.status()); ++attempt)
      result = TryOnce(source, /*may_reuse=*/false);
    return result;
  }

  void Abort() {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    idle_.clear();
    for (const auto& child : busy_) child->HangUp();
  }

 private:
  absl::StatusOr<Automaton> TryOnce(const GrammarSource& source, bool may_reuse) {
    absl::Status cancelled = absl::CancelledError("the grammar is no longer needed");
    std::unique_lock lock(mutex_);
    if (aborted_) return cancelled;
    if (idle_.empty() || !may_reuse) {
      ASSIGN_OR_RETURN(std::unique_ptr<ChildCompiler> started, ChildCompiler::Start());
      idle_.push_front(std::move(started));
    }
    const auto child = idle_.begin();
    busy_.splice(busy_.begin(), idle_, child);

    lock.unlock();
    absl::StatusOr<Automaton> result = (*child)->Compile(source, limits_);
    lock.lock();

    if (aborted_ || (*child)->has_ended()) {
      busy_.erase(child);
    } else {
      idle_.splice(idle_.begin(), busy_, child);
    }
    if (aborted_) return cancelled;
    return result;
  }

  const grammars::CompileLimits limits_;
  std::mutex mutex_;
  std::list<std::unique_ptr<ChildCompiler>> idle_;
  std::list<std::unique_ptr<ChildCompiler>> busy_;
  bool aborted_ = false;
};

}  // namespace

struct GrammarCompiler::State {
  const Tokenizer& tokenizer;
  int vocab_size;
  ChildPool children;
  std::once_flag has_vocabulary;
  std::shared_ptr<const grammars::Vocabulary> vocabulary;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocab_size,
                                 grammars::CompileLimits limits)
    : state_(new State{tokenizer, vocab_size, ChildPool(limits)}) {}

GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarCompiler::Compile(
    const GrammarSource& source) {
  State& state = *state_;
  ASSIGN_OR_RETURN(const GrammarSource prepared, PrepareSource(source, state.tokenizer));
  ASSIGN_OR_RETURN(Automaton automaton, state.children.Compile(prepared));
  RETURN_IF_ERROR(CheckAutomaton(automaton, state.vocab_size));
  std::call_once(state.has_vocabulary, [&] {
    state.vocabulary = std::make_shared<grammars::Vocabulary>(state.tokenizer, state.vocab_size);
  });
  return std::make_shared<const Grammar>(
      std::make_unique<grammars::Compiled>(std::move(automaton), state.vocabulary));
}

void GrammarCompiler::Abort() { state_->children.Abort(); }

}  // namespace chorus
