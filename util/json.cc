#include "util/json.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Replaces nlohmann's builder, which does a linear search for each new key and has no depth limit.
class TreeBuilder final : public nlohmann::json_sax<Json> {
 public:
  TreeBuilder(int64_t max_values, LongIntegers long_integers)
      : max_values_(max_values), long_integers_(long_integers) {}

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& text) override {
    if (long_integers_ == LongIntegers::kRounded ||
        text.find_first_not_of("-0123456789") != std::string::npos)
      return Add(value);
    return Add(Json::binary(std::vector<uint8_t>(text.begin(), text.end())));
  }
  bool string(std::string& value) override { return Add(std::move(value)); }
  bool binary(binary_t& digits) override { return Add(Json::binary(std::move(digits))); }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override {
    Json array(std::move(open_.back().values));
    open_.pop_back();
    return Add(std::move(array));
  }

  bool end_object() override {
    Container members = std::move(open_.back());
    open_.pop_back();
    Json object = Json::object();
    auto& entries = object.get_ref<Json::object_t&>();
    entries.reserve(members.keys.size());
    absl::flat_hash_map<std::string_view, Json*> seen;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& slot = seen[members.keys[i]];
      if (slot == nullptr) slot = &entries.emplace_back(members.keys[i], nullptr).second;
      *slot = std::move(members.values[i]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t position, const std::string&, const Json::exception& error) override {
    // The library says "[id] parse error at line L, column C: CAUSE; last read: 'any amount'".
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    for (const std::string_view lead : {"] ", " - "}) {
      const size_t at = cause.find(lead);
      if (at != std::string_view::npos) cause.remove_prefix(at + lead.size());
    }
    error_ = absl::StrCat("not valid JSON at byte ", position, " (", Abbreviate(cause, 160), ")");
    return false;
  }

  absl::StatusOr<Json> Parse(std::string_view text) && {
    if (!Json::sax_parse(text, this)) return Invalid(error_);
    // The library takes a NUL for the end of its input.
    if (const size_t at = text.find('\0'); at != std::string_view::npos) {
      return Invalid("not valid JSON at byte ", at + 1, " (a NUL byte)");
    }
    return std::move(root_);
  }

  absl::StatusOr<Json> ParseCbor(std::string_view bytes) && {
    if (!Json::sax_parse(bytes, this, Json::input_format_t::cbor)) return Invalid(error_);
    return std::move(root_);
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Open() {
    if (open_.size() >= kMaxJsonDepth) {
      error_ = absl::StrCat("JSON is nested more than ", kMaxJsonDepth, " levels deep");
      return false;
    }
    open_.emplace_back();
    return true;
  }

  bool Add(Json value) {
    if (++values_ > max_values_) {
      error_ = absl::StrCat("the JSON has more than the limit of ", max_values_, " values");
      return false;
    }
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  int64_t max_values_;
  LongIntegers long_integers_;
  int64_t values_ = 0;
  std::vector<Container> open_;
  Json root_;
  std::string error_;
};

std::string ReplaceNonFiniteWords(std::string_view text) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    size_t word = 0;
    for (const std::string_view candidate : {"NaN", "Infinity", "-Infinity"}) {
      if (!in_string && text.starts_with(candidate)) word = candidate.size();
    }
    const size_t length = word > 0 ? word : (in_string && text[0] == '\\' ? 2 : 1);
    result += word > 0 ? "null" : text.substr(0, length);
    if (text[0] == '"') in_string = !in_string;
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

bool HoldsLongInteger(const Json& value) {
  return value.is_structured() ? std::any_of(value.begin(), value.end(), HoldsLongInteger)
                               : value.is_binary();
}

void AppendWithLongIntegers(const Json& value, std::string& text) {
  if (!value.is_structured()) {
    text += value.is_binary() ? std::string(DigitsOf(value)) : DumpJson(value);
    return;
  }
  text += value.is_object() ? '{' : '[';
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (member != value.begin()) text += ',';
    if (value.is_object()) text += QuoteJson(member.key()) + ':';
    AppendWithLongIntegers(*member, text);
  }
  text += value.is_object() ? '}' : ']';
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text, int64_t max_values,
                               LongIntegers long_integers) {
  absl::StatusOr<Json> value = TreeBuilder(max_values, long_integers).Parse(text);
  if (!value.ok() && (absl::StrContains(text, "NaN") || absl::StrContains(text, "Infinity"))) {
    if (auto retry = TreeBuilder(max_values, long_integers).Parse(ReplaceNonFiniteWords(text));
        retry.ok())
      return retry;
  }
  return value;
}

absl::StatusOr<Json> ReadJsonObject(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  ASSIGN_OR_RETURN(Json value, Annotate(ParseJson(text), path.string()));
  if (!value.is_object()) return Invalid(path.string(), ": expected a JSON object");
  return value;
}

absl::StatusOr<Json> ReadOptionalJsonObject(const std::filesystem::path& path) {
  if (!PathExists(path)) return Json::object();
  return ReadJsonObject(path);
}

std::string_view DigitsOf(const Json& long_integer) {
  const Json::binary_t& digits = long_integer.get_binary();
  return {reinterpret_cast<const char*>(digits.data()), digits.size()};
}

const Json* FindMember(const Json& object, std::string_view key) {
  if (!object.is_object()) return nullptr;
  const auto member = object.find(key);
  return member == object.end() || member->is_null() ? nullptr : &*member;
}

absl::Status CheckSettingDepth(const Json& value, int depth) {
  if (!value.is_structured()) return absl::OkStatus();
  if (depth == kMaxSettingDepth)
    return Invalid("it is nested more than ", kMaxSettingDepth, " deep");
  for (const Json& part : value) RETURN_IF_ERROR(CheckSettingDepth(part, depth + 1));
  return absl::OkStatus();
}

void EraseNullMembers(Json& value) {
  if (value.is_object()) {
    Json kept = Json::object();
    for (auto& [key, member] : value.get_ref<Json::object_t&>()) {
      if (!member.is_null()) kept.get_ref<Json::object_t&>().emplace_back(key, std::move(member));
    }
    value = std::move(kept);
  }
  if (!value.is_structured()) return;
  for (Json& item : value) EraseNullMembers(item);
}

std::string DumpJson(const Json& value, int indent) {
  if (!HoldsLongInteger(value))
    return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  std::string text;
  AppendWithLongIntegers(value, text);
  return text;
}

std::string ToCbor(const Json& value) {
  std::string bytes;
  Json::to_cbor(value, bytes);
  return bytes;
}

absl::StatusOr<Json> FromCbor(std::string_view bytes) {
  return TreeBuilder(INT64_MAX, LongIntegers::kRounded).ParseCbor(bytes);
}

std::string QuoteJson(std::string_view text) { return DumpJson(Json(text)); }

std::string PreviewJson(const Json& value) { return Abbreviate(DumpJson(value), 80); }

}  // namespace chorus
