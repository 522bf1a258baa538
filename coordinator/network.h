// One rank's communication outside MPI: orders, reports, and shutting down every rank when one
// fails or is lost.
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

#include "coordinator/link.h"
#include "coordinator/mailbox.h"
#include "coordinator/task_board.h"
#include "parallel/world.h"

namespace chorus::coordinator {

struct NetworkOptions {
  bool always_tcp = false;  // use TCP even between the coordinator and rank 0's own replica
  std::string host;
  int port = 0;
  double heartbeat_timeout_seconds = 0;
  double wait_timeout_seconds = 0;                               // of the world's collectives
  std::function<bool()> excuses_silence = [] { return false; };  // as in LinkOptions
  std::function<void(std::string_view)> on_notice;
  // Called on rank 0, on any thread, whenever any rank calls RequestStop. It must not block.
  std::function<void(const std::string& reason)> on_stop_request;
  // Called once, on any thread. It saves what it can, prints the message if there is one,
  // and returns the code with which the process then exits.
  std::function<int(const wire::Ending&)> on_ending;
  // Optional. Gets each report on rank 0, on any thread, in place of reports(). It must not block.
  std::function<void(RankReport)> on_report;
};

// Between the threads of rank 0 messages pass in memory, so one process needs no socket.
class Network {
 public:
  Network(World& world, NetworkOptions options);
  ~Network();

  // Every rank calls it, from the thread that may use MPI. Heartbeats start here.
  absl::Status Join();
  // Every rank calls this before the job's last collective, and keeps the Network until after it.
  void ExpectClose();

  // On a replica's lead.
  Mailbox<wire::Order>& orders() { return orders_; }
  void SendReport(wire::Report report);
  // On rank 0.
  Mailbox<RankReport>& reports() { return reports_; }
  void SendOrder(int rank, wire::Order order);

  // Any thread may call these three, after Join. ReportAdvance restarts the timeouts of the ranks
  // that wait for this one, and is cheap enough to call for each row or packet.
  void ReportAdvance();
  void RequestStop(const std::string& reason);
  // Ends every rank at once, without a graceful stop.
  void ForceStop() { End(MakeEnding(wire::Ending::kStop)); }

  // Ends every rank. Rank 0 prints the message, unless it can't be reached.
  [[noreturn]] void Fail(const std::string& message);

 private:
  absl::Status OpenRootLink(Invitation& invitation);
  LinkOptions MakeLinkOptions();
  void Receive(wire::Envelope message);
  void TakeReport(RankReport report);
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

  std::mutex ending_mutex_;  // guards `ending_`, and the links against that thread
  std::atomic<bool> ended_ = false;
  std::thread ending_;
  std::unique_ptr<Link> root_link_;  // on rank 0, to all the others
  std::unique_ptr<Link> rank_link_;  // to rank 0
};

}  // namespace chorus::coordinator
