#include "tasks/scoring/scored_part.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "tasks/column_names.h"
#include "tasks/earlier_job.h"
#include "tasks/prompts/prompt_builder.h"
#include "util/status.h"

namespace chorus {
namespace {

const Json* FindValue(const Row& row, std::string_view column) {
  const Json* value = row.FindColumn(column);
  return value == nullptr || value->is_null() ? nullptr : value;
}

// A list is never empty text, so a blank cell stands for null.
const Json* FindList(const Row& row, std::string_view column) {
  const Json* value = FindValue(row, column);
  return value != nullptr && row.kind == RowKind::kCells && *value == Json("") ? nullptr : value;
}

const Json* FindChoices(const Row& row, const ScoringOptions& options) {
  if (!options.continuation_column.empty()) return nullptr;
  return FindList(row, options.choices_column.empty() ? "choices" : options.choices_column);
}

std::string ContinuationName(const Row& row, const ScoringOptions& options) {
  if (!options.continuation_column.empty()) return options.continuation_column;
  return std::string(
      kContinuationColumns[FindList(row, kContinuationColumns[0]) != nullptr ? 0 : 1]);
}

// Null if the row has none.
absl::StatusOr<Json> FindContinuation(const Row& row, const ScoringOptions& options) {
  if (!options.choices_column.empty()) return Json();
  const std::string name = ContinuationName(row, options);
  const std::string column = row.FindColumn(name) != nullptr ? name : ColumnOfKey(name);
  if (!options.continuation_column.empty())
    RETURN_IF_ERROR(CheckEarlierResult(row, absl::StripSuffix(column, kMetaSuffix)));
  const Json* value = FindValue(row, column);
  if (value == nullptr) return Json();
  if (column == name) return row.Unpadded(*value);
  Json object = Unpacked(row.Unpadded(*value));
  return object.is_object() ? std::move(object[name.substr(column.size() + 1)]) : Json();
}

// `meta` is a column such as response_meta.
absl::StatusOr<ScoredPart> ReadRollout(const Json& meta, const std::string& name) {
  const Json* prompt = FindMember(meta, "prompt_token_ids");
  const Json* response = FindMember(meta, "generated_token_ids");
  if (prompt == nullptr || response == nullptr) {
    return Invalid(
        name, " has no prompt_token_ids and generated_token_ids; generate with --return-token-ids");
  }
  ScoredPart part;
  ASSIGN_OR_RETURN(part.prompt_ids, ReadTokenIds(*prompt, name + ".prompt_token_ids"));
  ASSIGN_OR_RETURN(part.ids, ReadTokenIds(*response, name + ".generated_token_ids"));
  return part;
}

absl::StatusOr<ScoredPart> ReadContinuation(const Row& row, const std::string& name, Json value) {
  // A table may hold ids as JSON in a string, and then only the column's name tells them from text.
  if (name.ends_with(kMetaSuffix)) return ReadRollout(Unpacked(value), name);
  ScoredPart part;
  if (name.ends_with("token_ids") ||
      (value.is_array() && (value.empty() || value[0].is_number()))) {
    ASSIGN_OR_RETURN(part.ids, ReadTokenIds(Unpacked(value), name));
    return part;
  }
  if (value.is_string() && row.kind == RowKind::kCells) {
    ASSIGN_OR_RETURN(std::optional<Json> chat,
                     Annotate(ParseChatInString(value.get_ref<const std::string&>()), name));
    if (chat) value = *std::move(chat);
  }
  if (value.is_string()) {
    part.texts.push_back(value.get<std::string>());
  } else if (value.is_array() && value[0].is_object()) {
    part.messages = std::move(value);
  } else {
    return Invalid("the continuation is ", PreviewJson(value),
                   "; expected text, token ids or a list of messages");
  }
  return part;
}

}  // namespace

absl::StatusOr<ScoredPart> ReadScoredPart(const Row& row, const ScoringOptions& options) {
  ASSIGN_OR_RETURN(Json one, FindContinuation(row, options));
  if (const Json* several = FindChoices(row, options)) {
    if (!one.is_null() && one != Json("")) {
      return Invalid(
          "the row has both a continuation and choices; name one with --continuation-column or "
          "--choices-column");
    }
    const Json list = Unpacked(*several);
    if (!list.is_array() || list.empty() || !std::ranges::all_of(list, &Json::is_string))
      return Invalid("the choices are ", PreviewJson(list), "; expected a list of texts");
    return ScoredPart{.texts = list.get<std::vector<std::string>>(), .are_choices = true};
  }
  if (!one.is_null()) return ReadContinuation(row, ContinuationName(row, options), std::move(one));
  const std::string named = options.continuation_column + options.choices_column;
  if (!named.empty()) return Invalid("the column ", named, " is missing or null");
  return ScoredPart();
}

std::string ColumnOfKey(std::string_view name) {
  return std::string(name.substr(0, name.rfind('.')));
}

bool IsRowOfChoices(const Row& row, const ScoringOptions& options, bool by_default) {
  if (!options.choices_column.empty() || FindChoices(row, options) != nullptr) return true;
  return by_default && FindValue(row, ContinuationName(row, options)) == nullptr;
}

bool StartsWithChoices(const RowPreview& rows, const ScoringOptions& options) {
  const auto first = std::ranges::find_if(rows, [](const Row& row) { return row.error.ok(); });
  return first != rows.end() && FindChoices(*first, options) != nullptr;
}

}  // namespace chorus
