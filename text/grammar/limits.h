// The limits on a grammar. They are far above real use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace chorus::grammars {

inline constexpr size_t kMaxSourceBytes = size_t{4} << 20;

// For compiling one grammar. The time is the processor's, so that other work on the machine doesn't
// change the outcome.
inline constexpr int kMaxCompileSeconds = 10;
inline constexpr size_t kMaxCompileBytes = size_t{2} << 30;
inline constexpr size_t kMaxCompileStackBytes = size_t{64} << 20;
inline constexpr size_t kMaxEdges = 4'000'000;

// An ambiguous grammar can read a text in ever more ways. These bound the work on the ways to read
// one text, and on all the texts that one mask tries. A unit is about one edge that is followed.
inline constexpr int64_t kMaxStateWork = 250'000;
inline constexpr int64_t kMaxMaskWork = 8'000'000;

}  // namespace chorus::grammars
