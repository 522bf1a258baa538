// Ordered rules that give a value to modules by their names, as quantisation configs have them.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "text/reply/python_regex.h"

namespace chorus {

// A config may list tens of thousands of names, so those are found without a scan.
class ModuleRules {
 public:
  void AddName(std::string_view name, int value);
  // For each module whose name starts or ends with these whole words.
  void AddPart(std::string_view words, int value);
  // For whole names, where * stands for any text and ? for any character.
  void AddWildcards(std::string pattern, int value);
  // As Python's re.match.
  absl::Status AddRegex(std::string_view pattern, int value);

  // That of the first rule that fits. The text model of a multimodal one has two spellings, and
  // either will do. Expressions that take too long are an error.
  absl::StatusOr<std::optional<int>> Find(std::string_view module) const;

 private:
  size_t Add(int value);
  absl::StatusOr<size_t> FirstBefore(size_t limit, std::string_view module) const;
  absl::StatusOr<size_t> FirstRegex(std::string_view module) const;

  std::vector<int> values_;  // the members below hold places in this
  absl::flat_hash_map<std::string, size_t> names_;
  absl::flat_hash_map<std::string, size_t> parts_;
  std::vector<std::pair<std::string, size_t>> wildcards_;
  std::vector<std::pair<reply::Regex, size_t>> regexes_;

  // A plan asks about every expert again for each layout that it tries.
  mutable std::mutex mutex_;
  mutable absl::flat_hash_map<std::string, size_t> first_regexes_;
};

}  // namespace chorus
