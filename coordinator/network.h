// One rank's ties to the rest of its job beside MPI: orders, reports, and the end of every rank
// when one fails or is lost.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "coordinator/coordinator.h"
#include "coordinator/link.h"
#include "parallel/world.h"

namespace chorus::coordinator {

struct NetworkOptions {
  bool always_tcp = false;  // also between the coordinator and rank 0's own replica
  std::string host;
  int port = 0;
  double heartbeat_timeout_seconds = 0;
  double wait_timeout_seconds = 0;                               // of the world's collectives
  std::function<bool()> excuses_silence = [] { return false; };  // as in LinkOptions
  std::function<void(std::string_view)> on_notice;
  // On rank 0, and on any thread, for each RequestStop of any rank. It must not block.
  std::function<void(const std::string& reason)> on_stop_request;
  // Called once, on any thread. It saves what it can, prints the message if there is one,
  // and returns the code with which the process then exits.
  std::function<int(const wire::Ending&)> on_ending;
};

// Between the threads of rank 0 messages pass in memory, so one process needs no socket.
class Network {
 public:
  Network(World& world, NetworkOptions options);
  ~Network();

  // Every rank calls it, from the thread that may use MPI. Heartbeats start here.
  absl::Status Join();
  // Every rank calls it before the job's last collective, and is destroyed only after that one.
  void ExpectClose();

  // On a replica's lead.
  Mailbox<wire::Order>& orders() { return orders_; }
  void SendReport(wire::Report report);
  // On rank 0.
  Mailbox<RankReport>& reports() { return reports_; }
  void SendOrder(int rank, wire::Order order);

  // Any thread may call these three, after Join.
  // Keeps every rank from giving up its wait for this one. It is cheap enough for each row or
  // packet.
  void ReportAdvance();
  void RequestStop(const std::string& reason);
  // Ends every rank wherever it is, for a stop that cannot wait.
  void ForceStop() { End(MakeEnding(wire::Ending::kStop)); }

  // Ends every rank. Rank 0 prints the message, unless it can't be reached.
  [[noreturn]] void Fail(const std::string& message);

 private:
  absl::Status OpenRootLink(Invitation& invitation);
  LinkOptions MakeLinkOptions();
  void Receive(wire::Envelope message);
  void End(wire::Ending ending, std::chrono::seconds delay = {});
  [[noreturn]] void Exit(const wire::Ending& ending);

  World& world_;
  const NetworkOptions options_;
  const int rank_;
  const int ranks_;
  std::vector<std::string> hosts_;  // of each rank
  Mailbox<wire::Order> orders_;
  Mailbox<RankReport> reports_;
  std::atomic<std::chrono::steady_clock::time_point> next_advance_;

  std::mutex ending_mutex_;  // guards the thread, and the links against it
  std::atomic<bool> ended_ = false;
  std::thread ending_;
  std::unique_ptr<Link> root_link_;  // on rank 0, to all the others
  std::unique_ptr<Link> rank_link_;  // to rank 0
};

}  // namespace chorus::coordinator
