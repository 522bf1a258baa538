// The limits on a grammar. They are far above real use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace chorus::grammars {

inline constexpr size_t kMaxSourceBytes = size_t{4} << 20;

// For compiling one grammar.
struct CompileLimits {
  // Of the processor, so that other work on the machine doesn't change the outcome.
  int64_t milliseconds = 10'000;
  int64_t mebibytes = 2048;  // of addresses
};
inline constexpr size_t kMaxCompileStackBytes = size_t{64} << 20;
inline constexpr size_t kMaxEdges = 4'000'000;

// An ambiguous grammar can read a text in ever more ways. These bound the work on the ways to read
// one text, and on all the texts that one mask tries. A unit is about one edge that is followed.
inline constexpr int64_t kMaxStateWork = 250'000;
inline constexpr int64_t kMaxMaskWork = 8'000'000;

}  // namespace chorus::grammars
