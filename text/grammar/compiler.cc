#include "text/grammar/compiler.h"

#include <atomic>
#include <mutex>

#include "text/grammar/compiled.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

xgrammar::Grammar Translate(const GrammarSource& source) {
  switch (source.kind) {
    case GrammarSource::Kind::kJsonSchema:
      return xgrammar::Grammar::FromJSONSchema(source.text, /*any_whitespace=*/false);
    case GrammarSource::Kind::kRegex:
      return xgrammar::Grammar::FromRegex(source.text);
    case GrammarSource::Kind::kOneOf: {
      std::string rule;
      for (const Json& choice : Json::parse(source.text))
        absl::StrAppend(&rule, rule.empty() ? "root ::= " : " | ", choice.dump());
      return xgrammar::Grammar::FromEBNF(rule);
    }
    case GrammarSource::Kind::kEbnf:
      return xgrammar::Grammar::FromEBNF(source.text);
    case GrammarSource::Kind::kStructuralTag:
      break;
  }
  auto result = xgrammar::Grammar::FromStructuralTag(source.text);
  if (result.index() == 1) std::visit([](const auto& error) { throw error; }, std::get<1>(result));
  return std::get<0>(result);
}

xgrammar::TokenizerInfo VocabularyOf(const Tokenizer& tokenizer, int vocab_size) {
  std::vector<std::string> texts(vocab_size);
  for (TokenId id = 0; id < vocab_size; ++id) {
    // No UTF-8 has the byte FF.
    texts[id] = tokenizer.IsSpecial(id) ? "\xFF" : tokenizer.TokenBytes(id);
  }
  return {texts, xgrammar::VocabType::RAW, vocab_size, std::vector<int32_t>()};
}

}  // namespace

struct GrammarCompiler::State {
  const Tokenizer& tokenizer;
  int vocab_size;
  std::once_flag prepared;
  std::optional<xgrammar::GrammarCompiler> compiler;
  std::atomic<bool> aborted;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocab_size)
    : state_(new State{tokenizer, vocab_size}) {}

GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarCompiler::Compile(
    const GrammarSource& source) try {
  if (state_->aborted) return absl::CancelledError("the grammar is no longer needed");
  std::call_once(state_->prepared, [&] {
    state_->compiler.emplace(VocabularyOf(state_->tokenizer, state_->vocab_size), 1, true, 1 << 27);
  });
  xgrammar::Grammar grammar = Translate(source);
  if (source.may_start_with_space)
    grammar = xgrammar::Grammar::Concat({xgrammar::Grammar::FromRegex(" ?"), grammar});
  return std::make_shared<const Grammar>(
      std::make_unique<grammars::Compiled>(state_->compiler->CompileGrammar(grammar)));
} catch (const std::exception& error) {
  return Invalid(error.what());
}

void GrammarCompiler::Abort() { state_->aborted = true; }

}  // namespace chorus
