#include "launch/job/row_transfer.h"

#include <utility>

#include "coordinator/prefix_keys.h"
#include "util/status.h"

namespace chorus {
namespace {

// Prompts that start alike give bytes that start alike, about four to a token.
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

}  // namespace

coordinator::Row PackRow(const InputRow& row) {
  return {.index = row.index,
          .origin = row.place,
          .text = row.text,
          .error = std::string(row.error.message()),
          .kind = static_cast<uint32_t>(row.kind),
          .first_among_json = row.first_among_json,
          .digest = row.digest,
          .json_columns = row.json_columns};
}

InputRow UnpackRow(const coordinator::Row& row) {
  InputRow input{.index = row.index,
                 .place = row.origin,
                 .kind = static_cast<RowKind>(row.kind),
                 .text = row.text,
                 .first_among_json = row.first_among_json,
                 .json_columns = row.json_columns};
  input.error = input.Parse();
  if (!row.error.empty()) input.error = Invalid(row.error);
  return input;
}

std::vector<uint64_t> PromptPrefixKeys(const Json& prompt) {
  std::string bytes;
  Flatten(prompt, bytes);
  return coordinator::PrefixKeys(bytes);
}

}  // namespace chorus
