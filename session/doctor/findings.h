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
  // `prefix` starts each of this rank's lines.
  Findings(Communicator& ranks, std::string prefix) : ranks_(ranks), prefix_(std::move(prefix)) {}

  // Prints a line about the whole job at once. Does nothing on ranks other than 0.
  void Announce(std::string_view text);

  // With several ranks, these lines are buffered until Flush.
  void Fact(std::string_view subject, std::string_view text);
  void Result(std::string_view subject, const absl::Status& status);

  // Collective. Prints the lines in order of rank.
  absl::Status Flush();
  // Collective. Returns the total over all ranks.
  absl::StatusOr<int64_t> CountFailures();

 private:
  Communicator& ranks_;
  std::string prefix_;
  std::string waiting_;
  int64_t failures_ = 0;
};

}  // namespace chorus::doctor
