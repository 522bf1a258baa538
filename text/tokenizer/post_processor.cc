#include "text/tokenizer/post_processor.h"

#include <optional>
#include <string>

#include "util/status.h"

namespace chorus::tokenization {
namespace {

constexpr size_t kMaxTemplateTokens = 256;

absl::Status AppendId(const Component& value, int vocab_size, std::vector<TokenId>& ids) {
  ASSIGN_OR_RETURN(const TokenId id, value.AsId());
  if (id >= vocab_size) return Invalid(value.name(), ": the vocabulary has no id ", id);
  if (ids.size() == kMaxTemplateTokens) {
    return Invalid("post_processor adds more than the limit of ", kMaxTemplateTokens, " tokens");
  }
  ids.push_back(id);
  return absl::OkStatus();
}

absl::StatusOr<PostProcessor> ReadRoberta(const Component& step, int vocab_size) {
  PostProcessor result;
  for (const auto& [key, ids] : {std::pair{"cls", &result.prefix}, {"sep", &result.suffix}}) {
    ASSIGN_OR_RETURN(const std::vector<Component> pair, step.List(key));
    if (pair.size() != 2) return Invalid(step.name(), ".", key, " must be a token and its id");
    RETURN_IF_ERROR(AppendId(pair[1], vocab_size, *ids));
  }
  return result;
}

absl::StatusOr<PostProcessor> ReadTemplate(const Component& step, int vocab_size) {
  ASSIGN_OR_RETURN(const std::vector<Component> items, step.List("single"));
  ASSIGN_OR_RETURN(const Component definitions, step.Member("special_tokens"));
  if (items.size() > kMaxTemplateTokens) {
    return Invalid(step.name(), ".single has more than the limit of ", kMaxTemplateTokens,
                   " items");
  }
  PostProcessor result;
  int texts = 0;
  for (const Component& item : items) {
    if (const auto sequence = item.Find("Sequence")) {
      ASSIGN_OR_RETURN(const std::string name, sequence->String("id"));
      if (name != "A") return Invalid(sequence->name(), ".id must be \"A\", not ", Quoted(name));
      ++texts;
      continue;
    }
    ASSIGN_OR_RETURN(const Component token, item.Member("SpecialToken"));
    ASSIGN_OR_RETURN(const std::string name, token.String("id"));
    ASSIGN_OR_RETURN(const Component definition, definitions.Member(name));
    ASSIGN_OR_RETURN(const std::vector<Component> ids, definition.List("ids"));
    for (const Component& id : ids) {
      RETURN_IF_ERROR(AppendId(id, vocab_size, texts == 0 ? result.prefix : result.suffix));
    }
  }
  if (texts != 1) return Unsupported(step.name(), ".single must hold the text exactly once");
  return result;
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::Create(const Component& file, int vocab_size) {
  ASSIGN_OR_RETURN(const std::vector<Component> steps, file.Steps("post_processor", "processors"));
  std::optional<PostProcessor> result;
  for (const Component& step : steps) {
    ASSIGN_OR_RETURN(const std::string type, step.String("type"));
    if (type == "ByteLevel") continue;  // it changes only offsets
    if (type != "TemplateProcessing" && type != "RobertaProcessing") {
      return step.UnsupportedType("ByteLevel, RobertaProcessing, TemplateProcessing, Sequence");
    }
    if (result) {
      return Unsupported(step.name(), ": a second step that adds tokens is not supported");
    }
    ASSIGN_OR_RETURN(result, type == "RobertaProcessing" ? ReadRoberta(step, vocab_size)
                                                         : ReadTemplate(step, vocab_size));
  }
  return result.value_or(PostProcessor());
}

}  // namespace chorus::tokenization
