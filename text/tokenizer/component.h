// One object of a tokenizer.json, with typed access whose errors name the object and the key.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "text/token.h"

namespace chorus::tokenization {

inline constexpr size_t kMaxSequenceSteps = 64;
inline constexpr size_t kMaxVocabSize = size_t{1} << 22;

// A view: the JSON outlives it. A null member counts as missing.
class Component {
 public:
  // `name` says where the value is in the file, and is empty for the whole file.
  Component(const nlohmann::ordered_json& json, std::string name)
      : json_(&json), name_(std::move(name)) {}

  const std::string& name() const { return name_; }

  std::optional<Component> Find(std::string_view key) const;
  absl::StatusOr<Component> Member(std::string_view key) const;

  // With no `fallback`, the member is required.
  absl::StatusOr<std::string> String(std::string_view key,
                                     std::optional<std::string_view> fallback = {}) const;
  absl::StatusOr<bool> Bool(std::string_view key, std::optional<bool> fallback = {}) const;
  absl::StatusOr<double> Number(std::string_view key, double fallback) const;
  absl::StatusOr<size_t> Count(std::string_view key) const;
  absl::StatusOr<std::string> Character(std::string_view key) const;
  absl::StatusOr<std::vector<Component>> List(std::string_view key) const;

  absl::StatusOr<TokenId> AsId() const;

  // The member `key` as a flat list of steps: none if it is missing, and for a Sequence the
  // contents of its `list_key`.
  absl::StatusOr<std::vector<Component>> Steps(std::string_view key,
                                               std::string_view list_key) const;

  // The error for a step whose type isn't among those `supported`.
  absl::Status UnsupportedType(std::string_view supported) const;

 private:
  std::string NameOf(std::string_view key) const;
  absl::Status Expected(std::string_view key, std::string_view what) const;
  absl::Status Flatten(std::string_view list_key, std::vector<Component>& steps) const;

  const nlohmann::ordered_json* json_;
  std::string name_;
};

// `text` in quotes, shortened to fit in an error message.
std::string Quoted(std::string_view text);

}  // namespace chorus::tokenization
