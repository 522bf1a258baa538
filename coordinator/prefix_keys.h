// Hashes of a prompt's prefixes at increasing lengths, to recognise rows that share a prefix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace chorus::coordinator {

// Nothing after this many bytes is looked at.
inline constexpr size_t kLongestPrefixBytes = size_t{64} << 10;

// Shortest first. The keys mean something only within one process.
std::vector<uint64_t> PrefixKeys(std::string_view prompt);

}  // namespace chorus::coordinator
