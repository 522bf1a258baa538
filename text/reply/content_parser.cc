#include "text/reply/content_parser.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "text/reply/python_calls.h"
#include "text/reply/python_values.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

// In the order of ContentParser::Kind.
constexpr auto kParserNames = std::to_array<std::string_view>(
    {"text", "int", "float", "bool", "json", "xml-inline", "kv-lines", "python-call-list"});
constexpr int kMaxParserDepth = 8;
constexpr size_t kMaxStringDelimiters = 16;

std::string Shown(std::string_view text) { return QuoteJson(Abbreviate(StripSpace(text), 60)); }

// Moves the strings between `open` and `close` to `strings`. Each leaves its index, between the
// bytes 1 and 2, so that nothing inside it is taken for a key or for another kind of string.
std::string SetStringsAside(std::string_view text, std::string_view open, std::string_view close,
                            std::vector<std::string>& strings) {
  std::string rest;
  for (size_t start = 0; (start = text.find(open)) != std::string_view::npos;) {
    const size_t body = start + open.size();
    const size_t end = text.find(close, body);
    if (end == std::string_view::npos) break;
    absl::StrAppend(&rest, text.substr(0, start), "\1", strings.size(), "\2");
    strings.emplace_back(text.substr(body, end - body));
    text.remove_prefix(end + close.size());
  }
  return rest.append(text);
}

std::string PutStringsBack(std::string_view text, const std::vector<std::string>& strings) {
  std::string json;
  for (size_t start = 0; (start = text.find('\1')) != std::string_view::npos;) {
    const size_t end = text.find('\2', start);
    size_t index = 0;
    if (end == std::string_view::npos ||
        !absl::SimpleAtoi(text.substr(start + 1, end - start - 1), &index) ||
        index >= strings.size())
      break;  // a delimiter has cut into the index; what is left is no JSON
    absl::StrAppend(&json, text.substr(0, start), QuoteJson(strings[index]));
    text.remove_prefix(end + 1);
  }
  return json.append(text);
}

absl::StatusOr<std::string> QuoteBareKeys(std::string_view text, StepBudget& budget) {
  static const Regex kStringOrKey =
      *Regex::Compile(R"re("(?:[^"\\]++|\\\N)*+"|[{,]\s*+(?P<key>\w++)\s*+:)re");
  ASSIGN_OR_RETURN(const std::vector<Match> matches, Search(kStringOrKey, text, budget).All());
  std::string json;
  size_t copied = 0;
  for (const Match& match : matches) {
    if (match.captures.empty()) continue;
    const std::string_view key = match.captures.begin()->second;
    const size_t at = key.data() - text.data();
    absl::StrAppend(&json, text.substr(copied, at - copied), "\"", key, "\"");
    copied = at + key.size();
  }
  return json.append(text.substr(copied));
}

// Between the arguments there may be punctuation, and bare tags such as </function>.
absl::Status CheckLeftover(std::string_view text, Leftovers leftovers, StepBudget& budget) {
  static const Regex kFiller = *Regex::Compile(R"((?:<[^<>=]*+>|\W)*+)");
  if (leftovers == Leftovers::kDropped || StripSpace(text).empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<Match> filler, Search(kFiller, text, budget).At(0));
  if (filler && filler->end == text.size()) return absl::OkStatus();
  return Invalid(Shown(text), " is not a whole argument");
}

}  // namespace

absl::StatusOr<ContentParser> ContentParser::Create(const Json* name, const Json* arguments,
                                                    int depth) {
  if (depth > kMaxParserDepth)
    return Invalid("value parsers are nested more than ", kMaxParserDepth, " levels deep");
  ContentParser parser;
  if (name != nullptr) {
    const auto known =
        std::ranges::find(kParserNames, name->is_string() ? name->get<std::string>() : "");
    if (known == kParserNames.end()) {
      return Invalid("unknown content parser ", PreviewJson(*name), "; there are ",
                     absl::StrJoin(kParserNames, ", "));
    }
    parser.kind_ = static_cast<Kind>(known - kParserNames.begin());
  }
  const Json options = arguments != nullptr ? *arguments : Json::object();
  if (!options.is_object())
    return Invalid("a parser's arguments must be an object, not ", PreviewJson(options));
  parser.strips_ = IsSet(options, "strip", /*fallback=*/true);
  parser.has_calls_in_lines_ = IsSet(options, "in_lines");
  if (parser.kind_ == Kind::kJson) RETURN_IF_ERROR(parser.ReadJsonOptions(options));
  if (parser.kind_ == Kind::kTags) RETURN_IF_ERROR(parser.ReadTagOptions(options, depth));
  if (parser.kind_ == Kind::kLines) RETURN_IF_ERROR(parser.ReadLineOptions(options));
  ASSIGN_OR_RETURN(parser.value_parser_, CreateNested(FindMember(options, "value_parser"), depth));
  return parser;
}

absl::StatusOr<ContentParser::Nested> ContentParser::CreateNested(const Json* spec, int depth) {
  if (spec == nullptr || spec->is_null()) return Nested();
  if (!spec->is_object())
    return Invalid("a value parser must be an object, not ", PreviewJson(*spec));
  ASSIGN_OR_RETURN(ContentParser parser,
                   Create(FindMember(*spec, "name"), FindMember(*spec, "args"), depth + 1));
  return std::make_shared<const ContentParser>(std::move(parser));
}

absl::Status ContentParser::ReadJsonOptions(const Json& arguments) {
  has_bare_keys_ = IsSet(arguments, "unquoted_keys");
  allows_other_text_ = IsSet(arguments, "allow_non_json");
  const Json* pairs = FindMember(arguments, "string_delims");
  if (pairs == nullptr) return absl::OkStatus();
  const auto is_pair = [](const Json& pair) {
    return pair.is_array() && pair.size() == 2 && IsFilledString(pair[0]) &&
           IsFilledString(pair[1]);
  };
  if (!pairs->is_array() || pairs->size() > kMaxStringDelimiters ||
      !std::all_of(pairs->begin(), pairs->end(), is_pair)) {
    return Invalid("string_delims must be a list of at most ", kMaxStringDelimiters,
                   " pairs of strings, not ", PreviewJson(*pairs));
  }
  for (const Json& pair : *pairs) string_delimiters_.emplace_back(pair[0], pair[1]);
  return absl::OkStatus();
}

absl::Status ContentParser::ReadTagOptions(const Json& arguments, int depth) {
  const Json* pattern = FindMember(arguments, "tag_pattern");
  if (pattern == nullptr || !pattern->is_string())
    return Invalid("xml-inline needs a string as its tag_pattern");
  ASSIGN_OR_RETURN(tag_, Annotate(Regex::Compile(pattern->get<std::string>()), "tag_pattern"));
  if (!tag_->HasGroup("key")) return Invalid("tag_pattern needs a group named \"key\"");
  merges_duplicates_ = IsSet(arguments, "merge_duplicates");

  const Json* choice = FindMember(arguments, "value_parser_by");
  if (choice == nullptr) return absl::OkStatus();
  const Json* group = FindMember(*choice, "group");
  const Json* parsers = FindMember(*choice, "parsers");
  if (group != nullptr && group->is_string()) choosing_group_ = *group;
  if (!tag_->HasGroup(choosing_group_) || parsers == nullptr || !parsers->is_object()) {
    return Invalid("value_parser_by needs a \"group\" of tag_pattern and an object of \"parsers\"");
  }
  for (const auto& [capture, spec] : parsers->get_ref<const Json::object_t&>()) {
    ASSIGN_OR_RETURN(parsers_by_capture_[capture], CreateNested(&spec, depth));
  }
  return absl::OkStatus();
}

absl::Status ContentParser::ReadLineOptions(const Json& arguments) {
  for (const auto& [key, separator] :
       {std::pair("line_sep", &line_separator_), std::pair("kv_sep", &key_separator_)}) {
    const Json* value = FindMember(arguments, key);
    if (value == nullptr) continue;
    if (!IsFilledString(*value)) return Invalid(key, " must be a string that is not empty");
    *separator = *value;
  }
  return absl::OkStatus();
}

std::string_view ContentParser::Stripped(std::string_view text) const {
  return strips_ ? StripSpace(text) : text;
}

absl::StatusOr<Json> ContentParser::Parse(std::string_view text, Leftovers leftovers,
                                          StepBudget& budget) const {
  // The groups of a pattern can overlap, so the values may be larger than their region.
  if (!budget.Spend(text.size())) return StepBudget::Exhausted();
  switch (kind_) {
    case Kind::kText:
      return Json(Stripped(text));
    case Kind::kInteger:
      if (std::optional<Json> number = ReadInteger(text)) return *std::move(number);
      return Invalid(Shown(text), " is not an integer");
    case Kind::kFloat:
      if (const std::optional<double> number = ReadFloat(text))
        return std::isfinite(*number) ? Json(*number) : Json();
      return Invalid(Shown(text), " is not a number");
    case Kind::kBool:
      return Json(Stripped(text) == "1" || absl::EqualsIgnoreCase(Stripped(text), "true"));
    case Kind::kJson:
      return ParseLaxJson(text, budget);
    case Kind::kTags:
      return ParseTags(text, leftovers, budget);
    case Kind::kLines:
      return ParseLines(text, leftovers, budget);
    case Kind::kPythonCalls:
      break;
  }
  return has_calls_in_lines_ ? ParsePythonCallLines(text) : ParsePythonCalls(text);
}

absl::StatusOr<Json> ContentParser::ParseLaxJson(std::string_view text, StepBudget& budget) const {
  if (!string_delimiters_.empty() && text.find_first_of("\1\2") != std::string_view::npos)
    return Invalid("the JSON has the control character U+0001 or U+0002");
  std::string json(text);
  std::vector<std::string> strings;
  for (const auto& [open, close] : string_delimiters_)
    json = SetStringsAside(json, open, close, strings);
  if (has_bare_keys_) {
    ASSIGN_OR_RETURN(json, QuoteBareKeys(json, budget));
  }
  absl::StatusOr<Json> value = LoadJsonValue(PutStringsBack(json, strings));
  if (!value.ok() && allows_other_text_) return Json(Stripped(text));
  return value;
}

absl::StatusOr<Json> ContentParser::ParseTags(std::string_view text, Leftovers leftovers,
                                              StepBudget& budget) const {
  ASSIGN_OR_RETURN(const std::vector<Match> tags, Search(*tag_, text, budget).All());
  ObjectBuilder members;
  absl::flat_hash_set<std::string_view> merged;
  size_t read = 0;
  for (const auto& [begin, end, captures] : tags) {
    RETURN_IF_ERROR(CheckLeftover(text.substr(read, begin - read), leftovers, budget));
    read = end;
    if (!captures.contains("key")) return Invalid("a tag has no key");
    const ContentParser* parser = value_parser_.get();
    if (const auto mark = captures.find(choosing_group_); mark != captures.end()) {
      const auto chosen = parsers_by_capture_.find(mark->second);
      if (chosen != parsers_by_capture_.end()) parser = chosen->second.get();
    }
    const bool has_value = captures.contains("value");
    const std::string_view raw = has_value ? captures.at("value") : "";
    Json value = raw;
    if (!has_value && tag_->HasGroup("value")) {
      if (parser != nullptr) return Invalid("a tag has no value");
      value = nullptr;
    } else if (parser != nullptr) {
      ASSIGN_OR_RETURN(value, parser->Parse(raw, leftovers, budget));
    }

    const std::string_view key = captures.at("key");
    const bool merges = merges_duplicates_ && members.Has(key);
    Json& member = members[key];
    if (merges && merged.insert(key).second) member = Json::array({std::move(member)});
    (merges ? member.emplace_back() : member) = std::move(value);
  }
  RETURN_IF_ERROR(CheckLeftover(text.substr(read), leftovers, budget));
  return std::move(members).Finish();
}

absl::StatusOr<Json> ContentParser::ParseLines(std::string_view text, Leftovers leftovers,
                                               StepBudget& budget) const {
  ObjectBuilder members;
  for (std::string_view line : absl::StrSplit(text, line_separator_)) {
    line = Stripped(line);
    const size_t at = line.find(key_separator_);
    if (at == std::string_view::npos) {
      RETURN_IF_ERROR(CheckLeftover(line, leftovers, budget));
      continue;
    }
    const std::string_view raw = Stripped(line.substr(at + key_separator_.size()));
    ASSIGN_OR_RETURN(members[Stripped(line.substr(0, at))],
                     value_parser_ ? value_parser_->Parse(raw, leftovers, budget) : Json(raw));
  }
  return std::move(members).Finish();
}

}  // namespace chorus::reply
