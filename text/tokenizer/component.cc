#include "text/tokenizer/component.h"

#include "util/json.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::tokenization {

std::string Quoted(std::string_view text) { return QuoteJson(Abbreviate(text, 80)); }

std::string Component::NameOf(std::string_view key) const {
  return absl::StrCat(name_, name_.empty() ? "" : ".", Abbreviate(key, 80));
}

absl::Status Component::Expected(std::string_view key, std::string_view what) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr) return Invalid(NameOf(key), " is missing");
  return Invalid(NameOf(key), " must be ", what, ", not ", PreviewJson(*value));
}

std::optional<Component> Component::Find(std::string_view key) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr) return std::nullopt;
  return Component(*value, NameOf(key));
}

absl::StatusOr<Component> Component::Member(std::string_view key) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr || !value->is_object()) return Expected(key, "an object");
  return Component(*value, NameOf(key));
}

absl::StatusOr<std::string> Component::String(std::string_view key,
                                              std::optional<std::string_view> fallback) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr && fallback) return std::string(*fallback);
  if (value == nullptr || !value->is_string()) return Expected(key, "a string");
  return value->get<std::string>();
}

absl::StatusOr<bool> Component::Bool(std::string_view key, std::optional<bool> fallback) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_boolean()) return Expected(key, "true or false");
  return value->get<bool>();
}

absl::StatusOr<double> Component::Number(std::string_view key, double fallback) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr) return fallback;
  if (!value->is_number()) return Expected(key, "a number");
  return value->get<double>();
}

absl::StatusOr<size_t> Component::Count(std::string_view key) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr || !value->is_number_unsigned()) return Expected(key, "a whole number");
  return value->get<size_t>();
}

absl::StatusOr<std::string> Component::Character(std::string_view key) const {
  ASSIGN_OR_RETURN(std::string text, String(key));
  if (text.empty() || DecodeUtf8(text).length != text.size()) return Expected(key, "one character");
  return text;
}

absl::StatusOr<std::vector<Component>> Component::List(std::string_view key) const {
  const Json* value = FindMember(*json_, key);
  if (value == nullptr || !value->is_array()) return Expected(key, "a list");
  std::vector<Component> items;
  items.reserve(value->size());
  for (const Json& item : *value) {
    items.emplace_back(item, absl::StrCat(NameOf(key), "[", items.size(), "]"));
  }
  return items;
}

absl::StatusOr<TokenId> Component::AsId() const {
  if (!json_->is_number_unsigned() || json_->get<size_t>() >= kMaxVocabSize) {
    return Invalid(name_, " must be a token id, not ", PreviewJson(*json_));
  }
  return json_->get<TokenId>();
}

absl::StatusOr<std::vector<Component>> Component::Steps(std::string_view key,
                                                        std::string_view list_key) const {
  std::vector<Component> steps;
  if (const auto member = Find(key)) RETURN_IF_ERROR(member->Flatten(list_key, steps));
  if (steps.size() > kMaxSequenceSteps) {
    return Invalid(NameOf(key), " has more than the limit of ", kMaxSequenceSteps, " steps");
  }
  return steps;
}

absl::Status Component::Flatten(std::string_view list_key, std::vector<Component>& steps) const {
  ASSIGN_OR_RETURN(const std::string type, String("type"));
  if (type != "Sequence") {
    steps.push_back(*this);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::vector<Component> items, List(list_key));
  for (const Component& item : items) RETURN_IF_ERROR(item.Flatten(list_key, steps));
  return absl::OkStatus();
}

absl::Status Component::UnsupportedType(std::string_view supported) const {
  ASSIGN_OR_RETURN(const std::string type, String("type"));
  return Unsupported(name_, " has the type ", Quoted(type),
                     ", which is not supported (supported: ", supported, ")");
}

}  // namespace chorus::tokenization
