#include "server/api/fields.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::server {

Fields::Fields(const Json& object, std::string prefix)
    : object_(object), prefix_(std::move(prefix)) {
  if (object.is_object()) return;
  status_ = Invalid(prefix_.empty() ? "the body" : absl::StripSuffix(prefix_, "."), " is ",
                    PreviewJson(object), "; expected an object");
}

const Json* Fields::Any(std::string_view name) {
  read_.push_back(name);
  return FindMember(object_, name);
}

std::optional<bool> Fields::Bool(std::string_view name) {
  const Json* value = Any(name);
  if (value != nullptr && value->is_boolean()) return value->get<bool>();
  if (value != nullptr) Reject(name, "true or false");
  return std::nullopt;
}

std::optional<std::string> Fields::Text(std::string_view name) {
  const Json* value = Any(name);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Reject(name, "a string");
  return std::nullopt;
}

std::optional<int64_t> Fields::Count(std::string_view name, int64_t least, int64_t most) {
  const Json* value = Any(name);
  if (value == nullptr) return std::nullopt;
  // As a double, since a large unsigned number would wrap around.
  if (value->is_number_integer() && value->get<double>() >= static_cast<double>(least) &&
      value->get<double>() <= static_cast<double>(most)) {
    return value->get<int64_t>();
  }
  Reject(name, absl::StrCat("a whole number from ", least, " to ", most));
  return std::nullopt;
}

void Fields::Skip(std::initializer_list<std::string_view> names) {
  read_.insert(read_.end(), names);
}

void Fields::Only(std::string_view name, const Json& value) {
  if (const Json* given = Any(name); given != nullptr && *given != value)
    Reject(name, DumpJson(value));
}

void Fields::Reject(std::string_view name, std::string_view expected) {
  const Json* value = FindMember(object_, name);
  status_.Update(Invalid(prefix_, name, " is ", value != nullptr ? PreviewJson(*value) : "missing",
                         "; expected ", expected));
}

absl::Status Fields::Finish() const {
  RETURN_IF_ERROR(status_);
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    const bool asks_nothing = value.empty() || (value == false && name.starts_with("return_"));
    if (asks_nothing || std::ranges::count(read_, name) > 0) continue;
    return Unsupported("chorus cannot honour ", prefix_, Abbreviate(name, 80), ", which is ",
                       PreviewJson(value));
  }
  return absl::OkStatus();
}

}  // namespace chorus::server
