#include "text/reply/keyword_arguments.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "text/reply/python_calls.h"
#include "text/reply/structural_tags.h"
#include "util/status.h"

namespace chorus::reply {
namespace {

// Of the optional arguments before the first required one. The grammar grows with their square.
constexpr size_t kMaxLeadingOptions = 64;

struct KeywordArgument {
  Json format;
  bool required;
};

// The arguments from `first` on, where that one is the first to be written.
Json ArgumentsFrom(std::span<const KeywordArgument> arguments, size_t first) {
  Json parts = Json::array({arguments[first].format});
  for (const auto& [format, required] : arguments.subspan(first + 1)) {
    Json next = Listing("sequence", Json::array({Literal(", "), format}));
    parts.push_back(required ? std::move(next) : Repeated("optional", std::move(next)));
  }
  return Listing("sequence", std::move(parts));
}

}  // namespace

absl::StatusOr<Json> KeywordArgumentsFormat(const Json& parameters) {
  const Json object = ResolveReference(parameters, parameters);
  if (object.contains("anyOf"))
    return Unsupported("this model's calls can't be held to parameters that are a union");
  const Json* properties = FindMember(object, "properties");
  if (properties == nullptr || properties->empty()) return Literal("()");

  const Json required = object.value("required", Json::array());
  std::vector<KeywordArgument> arguments;
  for (const auto& [key, schema] : properties->get_ref<const Json::object_t&>()) {
    if (!ParsePythonCallLines(absl::StrCat("f(", key, "=0)")).ok())
      return Invalid("this model's calls can't have the argument ", PreviewJson(key));
    arguments.push_back(
        {Listing("sequence", Json::array({Literal(key + "="), JsonFormat(schema, parameters)})),
         std::find(required.begin(), required.end(), key) != required.end()});
  }
  const size_t leading =
      std::ranges::find(arguments, true, &KeywordArgument::required) - arguments.begin();
  if (leading > kMaxLeadingOptions) {
    return Unsupported("this model's calls can have at most ", kMaxLeadingOptions,
                       " optional arguments before the first required one");
  }
  Json ways = Json::array();
  for (size_t first = 0; first <= leading; ++first)
    ways.push_back(first < arguments.size() ? ArgumentsFrom(arguments, first) : Literal(""));
  return Listing("sequence",
                 Json::array({Literal("("), Listing("or", std::move(ways)), Literal(")")}));
}

}  // namespace chorus::reply
