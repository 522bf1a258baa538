#include "tasks/row_packer.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "coordinator/prefix_keys.h"
#include "tasks/column_names.h"
#include "tasks/earlier_job.h"
#include "tasks/scoring/decide.h"
#include "tasks/scoring/scored_part.h"
#include "util/status.h"

namespace chorus {
namespace {

// Appends a prompt as bytes, about four per token, so that common prefixes give common bytes.
void Flatten(const Json& value, std::string& bytes) {
  if (value.is_string()) {
    bytes.append(value.get_ref<const std::string&>(), 0, coordinator::kLongestPrefixBytes);
  } else if (value.is_number_unsigned()) {
    const auto id = value.get<uint32_t>();
    bytes.append(reinterpret_cast<const char*>(&id), sizeof(id));
  } else if (value.is_structured()) {
    for (const Json& part : value) {
      if (bytes.size() >= coordinator::kLongestPrefixBytes) break;
      Flatten(part, bytes);
    }
  }
}

void SetValue(const Json& value, wire::Column& column) {
  if (value.is_string()) return column.set_text(value.get_ref<const std::string&>());
  column.set_cbor(ToCbor(value));
}

void AddColumn(std::string_view name, const Json& value, wire::Row& packed) {
  wire::Column& column = *packed.add_columns();
  column.set_name(name);
  SetValue(value, column);
}

wire::Row PackBatchRequest(const Row& row) {
  const absl::StatusOr<OpenAiRequest> request = ReadOpenAiBatchRow(row.columns);
  if (request.ok()) return PackOpenAiPrompt(*request, request->prompts[0]);
  wire::Row packed;
  packed.set_error(request.status().message());
  return packed;
}

// A table's cell may hold a chat as JSON text.
bool MayBeChat(const Json& prompt) {
  if (!prompt.is_string()) return prompt.is_array() && !prompt.empty() && prompt[0].is_object();
  return absl::StripLeadingAsciiWhitespace(prompt.get_ref<const std::string&>()).starts_with('[');
}

}  // namespace

RowPacker::RowPacker(TaskKind kind, const TaskTools& tools) : kind_(kind), tools_(tools) {
  const TaskOptions& options = tools.options;
  NoteRead("tools");
  NoteRead("chat_template_kwargs");
  for (const std::string& name : tools.prompts.NamedColumns()) NoteReadIfItSucceeded(name);
  if (kind == wire::kScore) {
    const ScoringOptions& scoring = options.scoring;
    if (!scoring.continuation_column.empty()) {
      NoteReadIfItSucceeded(scoring.continuation_column);
      NoteReadIfItSucceeded(ColumnOfKey(scoring.continuation_column));
    } else if (!scoring.choices_column.empty()) {
      NoteRead(scoring.choices_column);
    } else {
      for (const std::string_view name : kContinuationColumns) NoteRead(name);
      NoteRead("choices");
    }
  } else if (kind == wire::kDecide) {
    NoteRead("questions");
    if (const absl::StatusOr<PromptTemplate> wording = CompileWording(tools); wording.ok()) {
      for (const std::string& name : wording->names()) NoteReadIfItSucceeded(name);
    }
  }
}

void RowPacker::NoteRead(std::string_view column) {
  read_names_.push_back(LooseName(column));
  if (column == "row") reads_all_ = true;  // a template's name for all of the columns
}

void RowPacker::NoteReadIfItSucceeded(std::string_view column) {
  NoteRead(column);
  const std::string loose = LooseName(column);
  read_names_.push_back(loose + "meta");
  for (const std::string_view suffix : kResultSuffixes) {
    if (std::string_view result = loose; absl::ConsumeSuffix(&result, LooseName(suffix)))
      read_names_.push_back(absl::StrCat(result, "meta"));
  }
}

wire::Row RowPacker::Pack(const Row& row) const {
  wire::Row packed;
  if (!row.error.ok()) {
    packed.set_error(row.error.message());
  } else if (row.is_request) {
    packed = PackBatchRequest(row);
  } else {
    PackColumns(row, packed);
  }
  packed.set_index(row.index);
  packed.set_origin(row.origin);
  packed.set_kind(static_cast<uint32_t>(row.is_request ? RowKind::kJson : row.kind));
  return packed;
}

void RowPacker::PackColumns(const Row& row, wire::Row& packed) const {
  packed.set_first_among_json(row.first_among_json);
  packed.mutable_json_columns()->Add(row.json_columns.begin(), row.json_columns.end());
  if (kind_ == wire::kGenerate) {
    const Json sampling = OwnSampling(row, tools_.options.sampling);
    if (!sampling.is_null()) packed.set_sampling(ToCbor(sampling));
  }
  const Json* prompt = tools_.prompts.FindSource(row);
  const bool chat = prompt != nullptr && kind_ != wire::kDecide &&
                    tools_.options.prompt.prompt_template.empty() && MayBeChat(*prompt);
  const std::vector<std::string> earlier = tools_.prompts.EarlierColumns(row);
  const auto is_read = [&](const std::string& name) {
    const std::string loose = LooseName(name);
    return std::ranges::count(read_names_, loose) > 0 || std::ranges::count(earlier, name) > 0 ||
           (chat && std::ranges::count(kColumnsBesideChat, loose) > 0);
  };
  for (const auto& [name, value] : row.columns.get_ref<const Json::object_t&>()) {
    wire::Column& column = *packed.add_columns();
    column.set_name(name);
    if (reads_all_ || &value == prompt || is_read(name)) SetValue(value, column);
  }
}

std::vector<uint64_t> RowPacker::PrefixKeys(const Row& row) const {
  const Json* prompt =
      row.is_request ? FindOpenAiPrompt(row.columns) : tools_.prompts.FindSource(row);
  return prompt != nullptr ? PrefixKeysOf(*prompt) : std::vector<uint64_t>();
}

std::vector<uint64_t> PrefixKeysOf(const Json& prompt) {
  std::string bytes;
  Flatten(prompt, bytes);
  return coordinator::PrefixKeys(bytes);
}

wire::Row PackOpenAiPrompt(const OpenAiRequest& request, const Json& prompt) {
  wire::Row packed;
  packed.set_kind(static_cast<uint32_t>(RowKind::kJson));
  AddColumn(request.chat        ? "messages"
            : prompt.is_array() ? "prompt_token_ids"
                                : "prompt",
            prompt, packed);
  for (const auto& [name, value] : request.columns.items()) AddColumn(name, value, packed);
  packed.set_sampling(ToCbor(request.sampling));
  *packed.mutable_options() = request.options;
  return packed;
}

TaskRow UnpackRow(const wire::Row& packed) {
  TaskRow row{{.index = packed.index(),
               .origin = packed.origin(),
               .kind = static_cast<RowKind>(packed.kind()),
               .first_among_json = packed.first_among_json(),
               .json_columns = {packed.json_columns().begin(), packed.json_columns().end()}}};
  if (!packed.error().empty()) row.error = Invalid(packed.error());
  const auto decode = [&row](std::string_view cbor) {
    absl::StatusOr<Json> value = FromCbor(cbor);
    row.error.Update(value.status());
    return std::move(value).value_or(Json());
  };
  // The names are distinct, so they are appended without the search that an insertion makes.
  auto& columns = row.columns.get_ref<Json::object_t&>();
  columns.reserve(packed.columns_size());
  for (const wire::Column& column : packed.columns()) {
    columns.emplace_back(column.name(), column.has_text()   ? Json(column.text())
                                        : column.has_cbor() ? decode(column.cbor())
                                                            : Json());
  }
  if (!packed.sampling().empty()) row.sampling = decode(packed.sampling());
  return row;
}

}  // namespace chorus
