// The text of one result: a JSON row, or its two lines of Megatron's banner.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "launch/generate/row_preparer.h"

namespace chorus {

inline constexpr std::string_view kBannerStart = "======== GENERATED TEXT OUTPUT ========\n";
inline constexpr std::string_view kBannerEnd = "=======================================\n";

// The response's column, and that of its metadata.
std::array<std::string, 2> OutputColumns(const OutputOptions& options);

std::string FormatJsonRow(const PreparedRow& row, int sample, const Completion& completion,
                          const Options& options, const Tokenizer& tokenizer);

std::string FormatBannerRow(int64_t index, std::string_view prompt, std::string_view response);

}  // namespace chorus
