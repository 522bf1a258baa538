#include "launch/options/config_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

constexpr int kMaxDepth = 64;
constexpr std::string_view kExpectedForm = "expected a flag on each line, as in temperature: 0.7";

// Detects content in a further document, which YAML::Load would silently drop. YAML::LoadAll is no
// alternative, as it loops forever on some broken files.
class ContentFinder final : public YAML::EventHandler {
 public:
  std::optional<YAML::Mark> found;

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                const std::string&) override {
    found = found.value_or(mark);
  }
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
};

YAML::Node LoadOnlyDocument(const std::string& text) {
  constexpr int kMostDocuments = 8;
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  for (int document = 0;; ++document) {
    ContentFinder content;
    if (!parser.HandleNextDocument(content)) return YAML::Load(text);
    if (document > 0 && content.found) {
      throw YAML::ParserException(*content.found, "a second document starts here");
    }
    if (document == kMostDocuments) {
      throw YAML::ParserException(YAML::Mark::null_mark(), std::string(kExpectedForm));
    }
  }
}

std::string_view Explain(std::string_view complaint) {
  if (complaint == YAML::ErrorMsg::EOF_IN_SCALAR) return "a quote is never closed";
  if (complaint == YAML::ErrorMsg::BAD_FILE) return "it is nested too deeply";
  if (complaint == YAML::ErrorMsg::UNKNOWN_TOKEN) {
    return "it has a tab, ` or @ where text should start, as in a Markdown fence";
  }
  if (complaint == YAML::ErrorMsg::MAP_VALUE) {
    return "the line is indented wrongly, or its text has \": \" and no quotes";
  }
  return complaint;
}

// Cuts a key for messages: without a space after its colon, the key includes a maybe secret value.
std::string ShownKey(const std::string& key) {
  return Abbreviate(key.substr(0, key.find_first_of(":= \t")), 80);
}

Json TypedScalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return text;  // it was quoted
  if (const std::optional<bool> flag = ParseYamlBool(text)) return *flag;
  if (int64_t whole = 0; absl::SimpleAtoi(text, &whole)) return whole;
  if (double number = 0; absl::SimpleAtod(text, &number) && std::isfinite(number)) return number;
  return text;
}

// YAML aliases can expand a small file without bound, so this counts and limits the bytes copied.
class ValueCopier {
 public:
  absl::Status Copy(const YAML::Node& value, ConfigEntry& entry) {
    RETURN_IF_ERROR(Admit(value));
    if (value.IsMap()) {
      entry.kind = ConfigEntry::Kind::kObject;
      ASSIGN_OR_RETURN(const Json object, ToJson(value, 0));
      entry.values = {DumpJson(object)};
    } else if (value.IsSequence()) {
      entry.kind = ConfigEntry::Kind::kList;
      for (const YAML::Node& item : value) {
        RETURN_IF_ERROR(Admit(item));
        if (!item.IsScalar()) return Invalid("has an item that is not text; put it in quotes");
        entry.values.push_back(item.Scalar());
      }
    } else if (value.IsScalar()) {
      entry.values = {value.Scalar()};
    } else {
      return Invalid("has no value; write it as NAME: VALUE, in quotes if it starts with #");
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Admit(const YAML::Node& node) {
    const std::string& tag = node.Tag();
    if (!tag.empty() && tag != "?" && tag != "!" && tag != "tag:yaml.org,2002:str") {
      return Invalid("has a YAML tag; put text that starts with ! in quotes");
    }
    bytes_ += 1 + node.Scalar().size();
    if (bytes_ > kMaxConfigBytes) return Invalid("has aliases that pass the limit of 1 MiB");
    return absl::OkStatus();
  }

  absl::StatusOr<Json> ToJson(const YAML::Node& node, int depth) {
    if (depth > kMaxDepth) return Invalid("is nested over the limit of ", kMaxDepth, " levels");
    RETURN_IF_ERROR(Admit(node));
    if (node.IsScalar()) return TypedScalar(node);
    if (node.IsNull()) return Json();
    Json copy = node.IsMap() ? Json::object() : Json::array();
    for (const auto& item : node) {
      ASSIGN_OR_RETURN(Json value, ToJson(node.IsMap() ? item.second : item, depth + 1));
      if (node.IsSequence()) {
        copy.push_back(std::move(value));
        continue;
      }
      RETURN_IF_ERROR(Admit(item.first));
      const std::string& key = item.first.Scalar();
      if (!item.first.IsScalar() || key == "<<" || (value.is_null() && key != ShownKey(key))) {
        return Invalid("has a key that is not a name; expected NAME: VALUE");
      }
      // As for a repeated key in JSON, the last one wins when this is parsed again.
      copy.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
    }
    return copy;
  }

  size_t bytes_ = 0;
};

}  // namespace

std::optional<bool> ParseYamlBool(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

absl::StatusOr<std::vector<ConfigEntry>> ParseConfigEntries(std::string_view text,
                                                            const std::string& name) {
  if (text.size() > kMaxConfigBytes) return Invalid(name, " is over the limit of 1 MiB");
  const auto place = [&](const YAML::Mark& mark) {
    return mark.is_null() ? name : absl::StrCat(name, ", line ", mark.line + 1);
  };
  if (text.find_first_of(std::string_view("\0\x04\x1A", 3)) != std::string_view::npos) {
    return Invalid(name, " has control characters; save it as plain text");
  }
  // yaml-cpp silently closes an open quote at the end of the file, unless something follows the
  // last line break. So append an empty comment.
  const std::string lines = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}) +
                            (text.ends_with('\n') || text.ends_with('\r') ? "#" : "\n#");
  std::vector<ConfigEntry> entries;
  try {
    const YAML::Node root = LoadOnlyDocument(lines);
    if (!root.IsMap() && !root.IsNull()) return Invalid(place(root.Mark()), ": ", kExpectedForm);
    ValueCopier copier;
    for (const auto& item : root) {
      ConfigEntry entry{place(item.first.Mark()), ShownKey(item.first.Scalar())};
      if (entry.key.empty() || entry.key != Abbreviate(item.first.Scalar(), 80)) {
        return Invalid(entry.place, ": ", kExpectedForm);
      }
      if (const absl::Status status = copier.Copy(item.second, entry); !status.ok()) {
        return Invalid(entry.place, ": ", entry.key, " ", status.message());
      }
      entries.push_back(std::move(entry));
    }
  } catch (const YAML::Exception& error) {
    return Invalid(place(error.mark), ": not valid YAML (", Explain(error.msg), ")");
  }
  return entries;
}

absl::StatusOr<std::vector<ConfigEntry>> ReadConfigEntries(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, Annotate(ReadTextFile(path), "--config"));
  absl::StatusOr<std::vector<ConfigEntry>> entries = ParseConfigEntries(text, path);
  // Text pasted from web pages and word processors may have no-break spaces, which look normal.
  const size_t odd_space = text.find("\u00A0");
  if (entries.ok() || odd_space == std::string::npos) return entries;
  return Invalid(entries.status().message(), "; line ",
                 1 + std::count(text.begin(), text.begin() + odd_space, '\n'),
                 " has a no-break space, which YAML does not take for a space");
}

}  // namespace chorus
