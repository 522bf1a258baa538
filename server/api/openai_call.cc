#include "server/api/openai_call.h"

#include <algorithm>
#include <map>
#include <utility>

#include "data/output/openai_choice.h"
#include "data/output/openai_response.h"
#include "tasks/results.h"
#include "tasks/row_packer.h"
#include "util/status.h"

namespace chorus::server {
namespace {

// Each prompt's row has its own copy of the settings, which may hold a large schema.
constexpr size_t kMaxCopiedSettingsBytes = size_t{256} << 20;

OpenAiOrigin OriginOf(const Stamp& stamp) {
  return {stamp.id, stamp.created, stamp.model, stamp.weight_version};
}

class OpenAiCall final : public Call {
 public:
  OpenAiCall(const OpenAiRequest& request, const TaskTools& tools)
      : options_(request.options),
        form_{request.chat, options_, tools.options.response.trim, *tools.text.tokenizer},
        ends_with_usage_(request.ends_with_usage),
        has_usage_in_each_chunk_(request.has_usage_in_each_chunk),
        prompt_tokens_(request.prompts.size()) {}

  std::string Body(const Stamp& stamp, std::span<const wire::Result> results) const override {
    return MakeOpenAiBody(form_, OriginOf(stamp), results, samples);
  }

  std::vector<std::string> OnPiece(const Stamp& stamp, int choice,
                                   const wire::Piece& piece) override {
    NotePrompt(choice, piece.prompt_tokens());
    std::vector<std::string> events = Opening(stamp, piece.prompt_ids(), piece.prompt_scores());
    Running& running = Find(choice);
    running.tokens += piece.tokens_size();
    if (const std::optional<std::string> delta = running.writer.Delta(piece))
      events.push_back(Chunk(stamp, choice, *delta, running.tokens).Close());
    return events;
  }

  std::vector<std::string> OnResult(const Stamp& stamp, int choice,
                                    const wire::Result& result) override {
    const Usage usage = UsageOf(result);
    NotePrompt(choice, usage.prompt_tokens);
    completion_tokens_ += usage.generated_tokens;
    std::vector<std::string> events =
        Opening(stamp, result.prompt_ids(), result.generation().prompt_scores());
    events.push_back(
        Chunk(stamp, choice, Find(choice).writer.Finish(result), usage.generated_tokens).Close());
    running_.erase(choice);
    return events;
  }

  std::vector<std::string> OnEnd(const Stamp& stamp) override {
    if (!ends_with_usage_) return {};
    OpenAiUsage usage{.completion_tokens = completion_tokens_};
    for (const int64_t tokens : prompt_tokens_) usage.prompt_tokens += tokens;
    JsonObjectText chunk = StartOpenAiBody(form_, OriginOf(stamp), {});
    chunk.AddRaw("usage", usage.ToJson());
    return {std::move(chunk).Close()};
  }

 private:
  struct Running {
    Running(const OpenAiForm& form, int choice) : writer(form, choice) {}

    ChoiceWriter writer;
    int64_t tokens = 0;
  };

  Running& Find(int choice) { return running_.try_emplace(choice, form_, choice).first->second; }

  void NotePrompt(int choice, int64_t tokens) {
    int64_t& known = prompt_tokens_[choice / samples];
    known = std::max(known, tokens);
  }

  JsonObjectText Chunk(const Stamp& stamp, int choice, const std::string& delta,
                       int64_t tokens) const {
    JsonObjectText chunk = StartOpenAiBody(form_, OriginOf(stamp), {&delta, 1});
    if (has_usage_in_each_chunk_)
      chunk.AddRaw("usage", OpenAiUsage{prompt_tokens_[choice / samples], tokens}.ToJson());
    return chunk;
  }

  // A chat's stream starts with the role of every choice, since the openai package expects choices
  // to first appear in order.
  std::vector<std::string> Opening(const Stamp& stamp, std::span<const TokenId> prompt_ids,
                                   const wire::Scores& prompt_scores) {
    std::vector<std::string> events;
    if (!form_.chat || std::exchange(opened_, true)) return events;
    for (int choice = 0; choice < samples; ++choice) {
      const std::string delta =
          absl::StrCat(R"({"index":)", choice,
                       R"(,"delta":{"role":"assistant"},"logprobs":null,"finish_reason":null})");
      JsonObjectText chunk = Chunk(stamp, choice, delta, /*tokens=*/0);
      if (choice == 0) AddPromptMembers(form_, prompt_ids, prompt_scores, chunk);
      events.push_back(std::move(chunk).Close());
    }
    return events;
  }

  const wire::RequestOptions options_;
  const OpenAiForm form_;
  const bool ends_with_usage_;
  const bool has_usage_in_each_chunk_;

  // The state of a stream.
  bool opened_ = false;
  std::map<int, Running> running_;      // by choice
  std::vector<int64_t> prompt_tokens_;  // by prompt
  int64_t completion_tokens_ = 0;       // of the choices that have ended
};

}  // namespace

absl::Status SetTasksOf(const OpenAiRequest& request, const TaskTools& tools, Call& call) {
  call.samples = request.samples.value_or(tools.options.sampling.n.value_or(1));
  call.streams = request.options.streams();
  call.name = request.name;
  if (const int64_t choices = std::ssize(request.prompts) * call.samples; choices > kMaxChoices) {
    return Invalid("the request asks for ", choices,
                   " choices (its prompts times n), and the limit is ", kMaxChoices);
  }
  for (const Json& prompt : request.prompts) {
    wire::Row row = PackOpenAiPrompt(request, prompt);
    if (row.sampling().size() * request.prompts.size() > kMaxCopiedSettingsBytes) {
      return Invalid("the request's settings, once for each prompt, have more than the limit of ",
                     kMaxCopiedSettingsBytes >> 20, " MiB; send fewer prompts at a time");
    }
    call.prompts.push_back({std::move(row), PrefixKeysOf(prompt)});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Call>> MakeOpenAiCall(bool chat, const Json& body,
                                                     const TaskTools& tools) {
  ASSIGN_OR_RETURN(const OpenAiRequest request, ReadOpenAiBody(chat, body));
  auto call = std::make_unique<OpenAiCall>(request, tools);
  RETURN_IF_ERROR(SetTasksOf(request, tools, *call));
  return call;
}

}  // namespace chorus::server
