// Collects each rank's lines, which rank 0 prints on standard output, and counts the failures.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "parallel/communicator.h"

namespace chorus::doctor {

class Findings {
 public:
  // With a `prefix` for each of this rank's lines.
  Findings(Communicator& ranks, std::string prefix) : ranks_(ranks), prefix_(std::move(prefix)) {}

  // A line about the whole job, printed at once. Only rank 0's counts.
  void Announce(std::string_view text);

  // These wait for Flush if there are other ranks.
  void Fact(std::string_view subject, std::string_view text);
  void Result(std::string_view subject, const absl::Status& status);

  // Collective. Prints the lines in order of rank.
  absl::Status Flush();
  // Collective. Of all ranks.
  absl::StatusOr<int64_t> CountFailures();

 private:
  Communicator& ranks_;
  std::string prefix_;
  std::string waiting_;
  int64_t failures_ = 0;
};

}  // namespace chorus::doctor
