#include "server/api/tokenize.h"

#include "data/output/json_row.h"
#include "server/api/fields.h"
#include "tasks/row_packer.h"
#include "util/status.h"

namespace chorus::server {
namespace {

constexpr int kMaxTokenizedTokens = 1 << 22;

}  // namespace

TokenizerApi::TokenizerApi(const TaskTools& tools)
    : tools_(tools),
      prompts_(tools.options.prompt, tools.text, tools.config.decoder.vocab_size,
               kMaxTokenizedTokens, tools.console) {}

absl::StatusOr<std::string> TokenizerApi::Tokenize(const Json& given) const {
  Json body = given;
  const bool with_texts = body.value("return_token_strs", Json()) == true;
  body.erase("return_token_strs");
  const bool chat = FindMember(body, "messages") != nullptr;
  if (!chat && !body.value("prompt", Json()).is_string())
    return Invalid("give a string as prompt, or a list as messages");
  ASSIGN_OR_RETURN(const OpenAiRequest request, ReadOpenAiBody(chat, body));
  const absl::StatusOr<Prompt> prompt =
      prompts_.Build(UnpackRow(PackOpenAiPrompt(request, request.prompts[0])),
                     PromptUse::kRequested, request.options);
  if (absl::IsOutOfRange(prompt.status()))
    return Invalid("the text is beyond the limit of ", kMaxTokenizedTokens, " tokens");
  RETURN_IF_ERROR(prompt.status());
  const auto text_of = [&](TokenId id) { return QuoteJson(tools_.text.tokenizer->TokenText(id)); };
  JsonObjectText response;
  response.AddRaw("count", prompt->ids.size());
  response.AddRaw("max_model_len", tools_.max_sequence_length);
  response.AddRaw("tokens", IdListText(prompt->ids));
  response.AddRaw("token_strs", with_texts ? ListText(prompt->ids, text_of) : "null");
  return std::move(response).Close();
}

absl::StatusOr<std::string> TokenizerApi::Detokenize(const Json& body) const {
  const Tokenizer& tokenizer = *tools_.text.tokenizer;
  const int vocab_size = std::max(tokenizer.vocab_size(), tools_.config.decoder.vocab_size);
  Fields fields(body);
  const Json* tokens = fields.Any("tokens");
  const auto is_id = [&](const Json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() < static_cast<uint64_t>(vocab_size);
  };
  if (tokens == nullptr || !tokens->is_array() ||
      !std::all_of(tokens->begin(), tokens->end(), is_id))
    fields.Reject("tokens", absl::StrCat("a list of ids below ", vocab_size));
  const bool skips = fields.Bool("skip_special_tokens").value_or(false);
  fields.Skip({"model"});
  RETURN_IF_ERROR(fields.Finish());
  return DumpJson({{"prompt", tokenizer.Decode(tokens->get<std::vector<TokenId>>(), skips)}});
}

}  // namespace chorus::server
