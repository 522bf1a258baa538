#include "data/tables/column_shapes.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "data/row_source.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus {
namespace {

// Beyond these a value stays JSON.
constexpr size_t kMaxShapeKeys = 256;
constexpr size_t kMaxDecimalDigits = 38;
constexpr int kBitsOfDouble = 53;

// WidenInteger and WidenObject return false if the value doesn't fit the shape.
bool WidenInteger(std::string_view digits, Shape& shape) {
  if (digits.starts_with('-')) {
    shape.has_negative = true;
    digits.remove_prefix(1);
  }
  uint64_t magnitude = 0;
  const int bits = absl::SimpleAtoi(digits, &magnitude) ? std::bit_width(magnitude) : 128;
  shape.integer_bits = std::max(shape.integer_bits, bits);
  return digits.size() <= kMaxDecimalDigits;
}

bool WidenObject(std::string_view object, int depth, Shape& shape) {
  const std::vector<JsonMember> members = SplitJsonObject(object);
  if (members.empty() || members.size() > kMaxShapeKeys) return false;
  if (shape.keys.empty()) {
    for (const JsonMember& member : members) shape.keys.push_back(member.key);
    shape.children.resize(members.size());
  }
  std::vector<bool> seen(shape.keys.size());
  for (const JsonMember& member : members) {
    const size_t at = std::ranges::find(shape.keys, member.key) - shape.keys.begin();
    if (at == seen.size() || seen[at]) return false;
    seen[at] = true;
    shape.children[at].Widen(member.value, depth + 1);
  }
  return members.size() == seen.size();
}

}  // namespace

Shape::Kind Shape::KindOf(std::string_view value) {
  using enum Kind;
  switch (value[0]) {
    case 'n':
      return kNull;
    case 't':
    case 'f':
      return kBool;
    case '"':
      return kString;
    case '[':
      return kList;
    case '{':
      return kObject;
    default:
      return value.find_first_not_of("-0123456789") == std::string_view::npos ? kInteger : kReal;
  }
}

void Shape::Widen(std::string_view value, int depth) {
  using enum Kind;
  const Kind found = KindOf(value);
  if (found == kNull || kind == kAny) return;
  const bool numbers = (kind == kInteger && found == kReal) || (kind == kReal && found == kInteger);
  bool fits = depth < kMaxShapeDepth && (kind == kNull || kind == found || numbers);
  kind = numbers ? kReal : found;
  if (fits && found == kInteger) fits = WidenInteger(value, *this);
  if (fits && found == kObject) fits = WidenObject(value, depth, *this);
  if (fits && found == kList) {
    children.resize(1);
    for (const std::string_view item : SplitJsonArray(value)) children[0].Widen(item, depth + 1);
  }
  if (!fits || (kind == kReal && integer_bits > kBitsOfDouble)) *this = {.kind = kAny};
}

absl::StatusOr<std::vector<Column>> SurveyColumns(RowReplay rows,
                                                  std::span<const std::string> last) {
  std::vector<Column> columns;
  std::vector<int64_t> filled_up_to;  // for each column, the rows before its first null
  absl::flat_hash_map<std::string, size_t> places;
  int64_t count = 0;
  RETURN_IF_ERROR(rows([&](std::string_view row) {
    for (const JsonMember& member : SplitJsonObject(row)) {
      const size_t at = places.try_emplace(member.key, columns.size()).first->second;
      if (at == columns.size()) {
        columns.push_back({member.key});
        filled_up_to.push_back(0);
      }
      columns[at].shape.Widen(member.value);
      if (filled_up_to[at] == count && member.value != "null") ++filled_up_to[at];
    }
    ++count;
    if (columns.size() <= kMaxColumns + last.size()) return absl::OkStatus();
    return Invalid("the rows have more than the limit of ", kMaxColumns,
                   " columns; export them as JSON Lines with chorus status");
  }));
  for (size_t i = 0; i < columns.size(); ++i) columns[i].has_null = filled_up_to[i] < count;
  std::ranges::stable_partition(
      columns, [&](const Column& column) { return std::ranges::count(last, column.name) == 0; });
  return columns;
}

}  // namespace chorus
