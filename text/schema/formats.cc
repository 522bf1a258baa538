#include "text/schema/formats.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "text/schema/search_pattern.h"
#include "text/schema/strict_json.h"

namespace chorus::schema {
namespace {

using absl::StrCat;

constexpr std::string_view kHexDigit = "[0-9a-fA-F]";
constexpr std::string_view kPercentEscape = "%[0-9a-fA-F]{2}";

// RFC 3339, less the year 0 and leap seconds, which Python's datetime cannot hold.
std::string DateSyntax() {
  const std::string year = R"((?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string fourth = "(?:0[48]|[2468][048]|[13579][26])";  // 04, 08 … 96
  return StrCat("(?:", year, R"(-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8]))",
                R"(|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)|(?:\d\d)", fourth, "|",
                fourth, "00)-02-29)");
}

std::string TimeSyntax(std::string_view fraction, std::string_view utc) {
  return StrCat(R"((?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.)", fraction, ")?(?:", utc,
                R"(|[+-](?:[01]\d|2[0-3]):[0-5]\d))");
}

std::string DurationSyntax(std::string_view n) {
  const std::string minutes = StrCat(n, "M(?:", n, "S)?"), months = StrCat(n, "M(?:", n, "D)?");
  const std::string time = StrCat("T(?:", n, "H(?:", minutes, ")?|", minutes, "|", n, "S)");
  return StrCat("P(?:(?:", n, "Y(?:", months, ")?|", months, "|", n, "D)(?:", time, ")?|", time,
                "|", n, "W)");
}

std::string Ipv4Syntax() {
  const std::string byte = R"((?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  return StrCat(byte, R"((?:\.)", byte, "){3}");
}

// RFC 3986, section 3.2.2.
std::string Ipv6Syntax() {
  const std::string group = StrCat(kHexDigit, "{1,4}");
  const auto groups = [&](int count) { return StrCat("(?:", group, ":){", count, "}"); };
  const auto at_most = [&](int count) {
    return count == 0 ? "" : StrCat("(?:", group, "(?::", group, "){0,", count - 1, "})?");
  };
  std::vector<std::string> starts = {groups(6)};
  for (int before = 0; before <= 5; ++before)
    starts.push_back(StrCat(at_most(before), "::", groups(5 - before)));
  return StrCat("(?:(?:", absl::StrJoin(starts, "|"), ")(?:", group, ":", group, "|", Ipv4Syntax(),
                ")|", at_most(6), "::", group, "|", at_most(7), "::)");
}

// RFC 1123. A label with "--" after two characters is Punycode, which we cannot check.
std::string HostSyntax() {
  const std::string label = "(?!..--)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  return StrCat("(?=.{1,253}$)", label, R"((?:\.)", label, ")*");
}

// RFC 3986, or RFC 3987 with `international`.
class UriSyntax {
 public:
  explicit UriSyntax(bool international)
      : letters_(international ? R"(\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{10000}-\u{efffd})"
                               : "") {}

  std::string Absolute() const {
    return StrCat(kScheme, "(?://", Authority(), Path(), "|/?(?:", Char(":@"), "+", Path(), ")?)",
                  Tail());
  }

  std::string Relative() const {
    return StrCat("(?://", Authority(), Path(), "|/(?:", Char(":@"), "+", Path(), ")?|", Char("@"),
                  "+", Path(), ")?", Tail());
  }

  // With a host name and a port that URL parsers take, or with no host, as in "urn:a".
  std::string Usual() const {
    return StrCat(kScheme, R"((?://(?:[\w.~:-]+@)?[\w-]+(?:\.[\w-]+)*(?::[1-5]?\d{1,4})?)", Path(),
                  "|(?:///)?", Char(":@"), "+", Path(), ")", Tail());
  }

 private:
  static constexpr std::string_view kScheme = "[a-zA-Z][a-zA-Z0-9+.-]*:";

  std::string Char(std::string_view more) const {
    return StrCat(R"((?:[\w.~!$&'()*+,;=)", more, letters_, "-]|", kPercentEscape, ")");
  }
  std::string Authority() const {
    return StrCat("(?:", Char(":"), R"(*@)?(?:\[)", Ipv6Syntax(), R"(\]|)", Char(""),
                  R"(*)(?::\d*)?)");
  }
  std::string Path() const { return StrCat("(?:/", Char(":@/"), "*)?"); }
  std::string Tail() const {
    return StrCat(R"((?:\?)", Char(":@/?"), "*)?(?:#", Char(":@/?"), "*)?");
  }

  std::string_view letters_;
};

// RFC 6570.
std::string UriTemplateSyntax() {
  const std::string letter = StrCat(R"((?:\w|)", kPercentEscape, ")");
  const std::string variable = StrCat(letter, R"((?:\.?)", letter, R"()*(?::[1-9]\d{0,3}|\*)?)");
  return StrCat(R"((?:[!#$&-;=?-\[\]_a-z~\xa0-\ud7ff\u{10000}-\u{efffd}]|)", kPercentEscape,
                R"(|\{[+#./;?&]?)", variable, "(?:,", variable, R"()*\})*)");
}

// The mask allows all that is `valid`, unless it has a pattern of its own.
Format PatternFormat(std::string_view name, const std::string& valid, const std::string& mask = "",
                     bool mask_suffices = true) {
  const SearchPattern check = SearchPattern::Compile(StrCat("^(?:", valid, ")$")).value();
  return {std::string(name), StrCat("^(?:", mask.empty() ? valid : mask, ")$"), mask_suffices,
          [check](std::string_view text, int64_t& steps_left) {
            return check.Search(text, Reading::kSpecification, steps_left);
          }};
}

Format RegexFormat() {
  // ECMA-262 has none of Python's (?i), (?P<name>…) and (?#…).
  const SearchPattern python_group =
      SearchPattern::Compile(R"(^(?:[^\\]|\\.)*?\(\?[^:=!<])").value();
  return {"regex", "", false, [python_group](std::string_view text, int64_t& steps_left) {
            steps_left -= 100 * std::ssize(text);
            const std::optional<bool> found =
                python_group.Search(text, Reading::kPython, steps_left);
            if (!found.has_value()) return found;
            return std::optional(!*found && SearchPattern::Compile(text).ok());
          }};
}

Format Base64Format() {
  const std::string digit = "[A-Za-z0-9+/]";
  return PatternFormat("base64",
                       StrCat("(?:", digit, "{4})*(?:", digit, "{2}==|", digit, "{3}=)?"));
}

Format JsonFormat(bool is_base64) {
  const Format base64 = Base64Format();
  return {is_base64 ? "base64-json" : "json-string", is_base64 ? base64.mask_pattern : "", false,
          [=](std::string_view text, int64_t& steps_left) {
            steps_left -= 4 * std::ssize(text);
            if (!is_base64) return ParseStrictJson(text).ok();
            std::string decoded;
            return base64.accepts(text, steps_left) == true &&
                   absl::Base64Unescape(text, &decoded) && ParseStrictJson(decoded).ok();
          }};
}

std::vector<Format> MakeFormats() {
  std::vector<Format> formats = {RegexFormat(), Base64Format(), JsonFormat(false)};
  const auto add = [&](const auto&... arguments) {
    formats.push_back(PatternFormat(arguments...));
  };
  const std::string any_time = TimeSyntax(R"(\d+)", "[Zz]"), time = TimeSyntax(R"(\d{1,9})", "Z");
  add("date", DateSyntax());
  add("time", any_time, time);
  add("date-time", StrCat(DateSyntax(), "[Tt]", any_time), StrCat(DateSyntax(), "T", time));
  add("duration", DurationSyntax(R"(\d+)"), DurationSyntax(R"(\d{1,6})"));

  // The mask leaves the lengths of host names to the check, as counting is costly there.
  const std::string label = "[a-zA-Z0-9]+(?:-[a-zA-Z0-9]+)*";
  const std::string atom = R"([\w!#$%&'*+/=?^`{|}~-]+)";
  const std::string mailbox = StrCat(atom, R"((?:\.)", atom, ")*");
  for (const std::string_view prefix : {"", "idn-"}) {
    add(StrCat(prefix, "hostname"), HostSyntax(), StrCat(label, R"((?:\.)", label, ")*"), false);
    add(StrCat(prefix, "email"),
        StrCat("(?:", mailbox, R"(|"(?:[ !#-\[\]-~]|\\[ -~])*")@(?:)", HostSyntax(), R"(|\[(?:)",
               Ipv4Syntax(), "|IPv6:", Ipv6Syntax(), R"()\]))"),
        StrCat(mailbox, "@(?:", label, R"(\.)+[a-zA-Z]{2,})"), false);
  }

  add("ipv4", Ipv4Syntax());
  add("ipv6", Ipv6Syntax());
  add("ipvanyaddress", StrCat(Ipv4Syntax(), "|", Ipv6Syntax()));
  const auto hex = [](int count) { return StrCat(kHexDigit, "{", count, "}"); };
  add("uuid", absl::StrJoin({hex(8), hex(4), hex(4), hex(4), hex(12)}, "-"));
  for (const int version : {1, 3, 4, 5, 6, 7, 8}) {  // pydantic's UUID4 and the like
    add(StrCat("uuid", version),
        absl::StrJoin({hex(8), hex(4), StrCat(version, hex(3)), "[89abAB]" + hex(3), hex(12)},
                      "-"));
  }

  for (const bool international : {false, true}) {
    const UriSyntax uri(international);
    const std::string_view name = international ? "iri" : "uri";
    add(name, uri.Absolute(), uri.Usual());
    add(StrCat(name, "-reference"), StrCat(uri.Absolute(), "|", uri.Relative()),
        StrCat(uri.Usual(), "|", uri.Relative()));
  }
  add("uri-template", UriTemplateSyntax());
  const std::string pointer = "(?:/(?:[^~]|~[01])*)?";
  add("json-pointer", pointer);
  add("relative-json-pointer", StrCat(R"((?:0|[1-9]\d*)(?:#|)", pointer, ")"));

  return formats;
}

const std::vector<Format>& AllFormats() {
  static const auto* const kFormats = new std::vector<Format>(MakeFormats());
  return *kFormats;
}

}  // namespace

const Format& ContentFormat(bool is_base64, bool is_json) {
  static const auto* const kFormats = [] {
    auto* formats = new std::vector<Format>{Base64Format(), JsonFormat(false), JsonFormat(true)};
    for (Format& format : *formats) format.keyword = "contentMediaType";
    formats->front().keyword = "contentEncoding";
    return formats;
  }();
  return (*kFormats)[!is_json ? 0 : is_base64 ? 2 : 1];
}

const Format* FindFormat(std::string_view name) {
  const auto found = std::ranges::find(AllFormats(), name, &Format::name);
  return found == AllFormats().end() ? nullptr : &*found;
}

std::span<const std::string> FormatNames() {
  static const auto* const kNames = [] {
    auto* names = new std::vector<std::string>;
    for (const Format& format : AllFormats()) names->push_back(format.name);
    return names;
  }();
  return *kNames;
}

bool IsDescriptiveFormat(std::string_view name) {
  constexpr std::string_view kNames[] = {"binary",    "byte",  "directory-path", "double",
                                         "file-path", "float", "int32",          "int64",
                                         "password",  "path"};
  return std::ranges::count(kNames, name) > 0;
}

}  // namespace chorus::schema
