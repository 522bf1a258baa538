// The part of PromptBuilder that finds and checks the columns from which a prompt is made.
#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "tasks/column_names.h"
#include "tasks/earlier_job.h"
#include "tasks/prompts/prompt_builder.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr auto kLikelyColumns = std::to_array<std::string_view>(
    {"instruction", "question", "query", "problem", "context", "conversation", "conversations",
     "system", "system_prompt", "content", "inputs", "prompts"});

bool OnlyInputIsLeft(const Row& row) {
  return row.columns.contains("input") &&
         std::ranges::all_of(kPromptColumns, [&](std::string_view name) {
           return name == "input" || FindMember(row.columns, name) == nullptr;
         });
}

// In Alpaca's rows, and others like them, `input` is only a part of the prompt.
absl::Status RefusePartOfPrompt(const Row& row) {
  for (const char* name : {"instruction", "question", "context"}) {
    if (row.FindColumn(name) == nullptr) continue;
    return Invalid(
        "it has both ", name, " and input, so the prompt is ambiguous; give --prompt-template '{{ ",
        name,
        R"( }}{% if input %}{{ "\n\n" ~ input }}{% endif %}', or name one with --prompt-column)");
  }
  return absl::OkStatus();
}

// Fails if the template uses a result that failed in an earlier job.
absl::Status CheckResultsIn(const Row& row, const PromptTemplate& compiled, std::string_view text) {
  const std::vector<std::string>& names = compiled.names();
  const auto uses = [&](const std::string& column) {
    return std::ranges::count(names, LooseName(column), LooseName) > 0 ||
           (std::ranges::count(names, "row") > 0 && absl::StrContains(text, column));
  };
  for (const auto& [column, value] : row.columns.get_ref<const Json::object_t&>()) {
    // A template that reads the column's metadata is assumed to handle failed rows itself.
    if (uses(column) && !uses(MetaColumnOf(column)))
      RETURN_IF_ERROR(CheckEarlierResult(row, column));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> PromptBuilder::NamedColumns() const {
  std::vector<std::string> names;
  if (!named_column().empty()) names.push_back(named_column());
  for (const auto* compiled : {&prompt_template_, &user_turn_}) {
    if (*compiled) std::ranges::copy((*compiled)->names(), std::back_inserter(names));
  }
  return names;
}

std::string PromptBuilder::NamedOrEarlierColumn(const Row& row) const {
  const bool continues = user_turn_ && !prompt_template_ && named_column().empty();
  return continues ? LatestResultColumn(row, kMessagesSuffix) : named_column();
}

std::vector<std::string> PromptBuilder::EarlierColumns(const Row& row) const {
  const std::string column = NamedOrEarlierColumn(row);
  if (!column.ends_with(kMessagesSuffix)) return {};
  return {MetaColumnOf(column), LatestResultColumn(row, kToolsSuffix)};
}

absl::Status PromptBuilder::CheckColumns(const RowPreview& preview) const {
  absl::Status first;
  for (const Row& row : preview) {
    if (!row.error.ok() || row.is_request || (row.plain() && !prompt_template_)) continue;
    absl::Status status;
    if (prompt_template_) {
      status = prompt_template_->Render(row).status();
      // Stop at once, as every further row would also run into the template's resource limit.
      if (absl::IsResourceExhausted(status)) return Annotate(status, row.origin);
    } else if (const std::string named = NamedOrEarlierColumn(row); !named.empty()) {
      if (row.FindColumn(named) == nullptr)
        status = Invalid("it has no column ", named, "; ", row.ListColumns());
    } else if (row.tabular() && std::ranges::none_of(kPromptColumns, [&](std::string_view name) {
                 return row.columns.contains(name);
               })) {
      status = ChooseColumn(row).status();
    } else if (OnlyInputIsLeft(row) && !options_.as_first_release) {
      status = RefusePartOfPrompt(row);
    }
    if (status.ok() && user_turn_) {
      if (!CheckEarlierResults(row).ok()) continue;
      status = Build(row).status();
      if (absl::IsResourceExhausted(status)) return Annotate(status, row.origin);
      if (absl::IsOutOfRange(status)) continue;
      if (status.ok()) NoteSkippedReply(row);
    }
    if (status.ok()) return status;
    first.Update(Annotate(status, row.origin));
  }
  return first;
}

// A later job's result is expected beside the chat if the new turn is made from it.
void PromptBuilder::NoteSkippedReply(const Row& row) const {
  const std::string chat = NamedOrEarlierColumn(row);
  const std::string latest = LatestResultColumn(row, "");
  if (named_column().empty() && !chat.empty() && MetaColumnOf(latest) != MetaColumnOf(chat) &&
      row.FindColumn(latest) != nullptr && row.FindColumn(latest)->is_string() &&
      std::ranges::count(user_turn_->names(), latest) == 0) {
    console_.Notice(absl::StrCat("--user-turn continues ", chat, ", which lacks the later ", latest,
                                 "; its job had no --return-messages"));
  }
}

absl::StatusOr<std::string> PromptBuilder::ChooseColumn(const Row& row) const {
  if (std::string named = NamedOrEarlierColumn(row); !named.empty() && !row.plain()) {
    const Json* value = row.FindColumn(named);
    if (value != nullptr && !value->is_null()) return named;
    return Invalid("the column ", named, " is missing or ",
                   row.kind == RowKind::kCells ? "empty" : "null");
  }
  if (OnlyInputIsLeft(row) && !options_.as_first_release) RETURN_IF_ERROR(RefusePartOfPrompt(row));
  for (const std::string_view column : kPromptColumns) {
    if (FindMember(row.columns, column)) return std::string(column);
  }
  for (const std::string_view column : kPromptColumns) {
    if (row.tabular() && row.columns.contains(column)) return Invalid("the prompt is empty");
  }
  return Invalid("the row has no prompt_token_ids, messages, text, prompt or input; ",
                 row.ListColumns(), "; name one with --prompt-column or --messages-column");
}

const Json* PromptBuilder::FindSource(const Row& row) const {
  if (!prompt_template_) {
    const absl::StatusOr<std::string> column = ChooseColumn(row);
    return column.ok() ? row.FindColumn(*column) : nullptr;
  }
  for (const std::string& name : prompt_template_->names()) {
    if (const Json* column = row.FindColumn(name)) return column;
  }
  return nullptr;
}

absl::Status PromptBuilder::CheckEarlierResults(const Row& row) const {
  RETURN_IF_ERROR(CheckEarlierResult(row, NamedOrEarlierColumn(row)));
  if (prompt_template_)
    RETURN_IF_ERROR(CheckResultsIn(row, *prompt_template_, options_.prompt_template_text));
  return user_turn_ ? CheckResultsIn(row, *user_turn_, *options_.user_turn) : absl::OkStatus();
}

std::vector<std::string> OtherPromptColumns(const Row& row, std::string_view chosen) {
  std::vector<std::string> others;
  for (const auto& [name, value] : row.columns.items()) {
    const std::string lower = absl::AsciiStrToLower(name);
    const bool likely =
        std::ranges::count(kPromptColumns, lower) + std::ranges::count(kLikelyColumns, lower) > 0;
    const Json* source = row.FindColumn(chosen);
    const bool joins_chat = lower == "system" && source != nullptr && source->is_array();
    if (likely && &value != source && !value.is_null() && !joins_chat) others.push_back(name);
  }
  return others;
}

}  // namespace chorus
