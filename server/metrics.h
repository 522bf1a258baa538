// What /metrics reports, in Prometheus' text format. A metric that means what one of vLLM's does
// has that one's name, so that dashboards and load balancers need no change.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "coordinator/task_board.h"

namespace chorus::server {

class Metrics {
 public:
  // What is read at the time of asking, and not counted.
  struct Now {
    std::string_view model;
    std::string_view weight_version;
    std::span<const coordinator::TaskBoard::Replica> replicas;
    int64_t open_sequences = 0;
    bool paused = false;
    bool released = false;
  };

  void CountResponse(int status) { ++responses_[status]; }
  void CountDisconnect() { ++disconnects_; }
  void CountResult(const wire::Result& result);
  void CountCall(double seconds);

  std::string Text(const Now& now) const;

 private:
  static constexpr auto kSecondsBuckets =
      std::to_array<double>({0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000});

  std::map<int, int64_t> responses_;  // by HTTP status
  int64_t disconnects_ = 0;
  std::map<std::string_view, int64_t> finished_;  // sequences, by their reason
  Usage usage_;
  std::array<int64_t, kSecondsBuckets.size()> calls_within_{};
  int64_t calls_ = 0;
  double call_seconds_ = 0;
};

}  // namespace chorus::server
