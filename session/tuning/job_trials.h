// Which trials a job needs.
#pragma once

#include <vector>

#include "session/op_timing/recording.h"

namespace chorus::tuning {

// The heavy ops of one rank, each with the largest size that it can have in a step of up to
// `most_rows` sequences.
absl::StatusOr<std::vector<bench::HeavyOp>> FindHeavyOps(const bench::RankOfModel& model,
                                                         int most_rows, const Device& device);

// Each of `ops` at the sizes that are worth a trial, once, and the most important first.
std::vector<bench::HeavyOp> SizesToTry(std::span<const bench::HeavyOp> ops);

}  // namespace chorus::tuning
