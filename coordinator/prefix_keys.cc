#include "coordinator/prefix_keys.h"

#include <algorithm>

#include "absl/hash/hash.h"

namespace chorus::coordinator {

std::vector<uint64_t> PrefixKeys(std::string_view prompt) {
  constexpr size_t kShortestStep = 64;  // about one block of the KV cache
  prompt = prompt.substr(0, kLongestPrefixBytes);
  std::vector<uint64_t> keys;
  uint64_t key = 0;
  // Each prefix is a quarter longer than the last, so a prompt has under 30 keys.
  for (size_t start = 0, step = kShortestStep; start + step <= prompt.size();) {
    key = absl::HashOf(key, prompt.substr(start, step));
    keys.push_back(key);
    start += step;
    step = std::max(kShortestStep, start / 4);
  }
  return keys;
}

}  // namespace chorus::coordinator
