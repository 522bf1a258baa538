#include "coordinator/network.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <utility>

#include "util/status.h"

namespace chorus::coordinator {
namespace {

constexpr std::chrono::seconds kWaitForRankZero(8);
// Rank 1 tells of a lost rank 0. The others do only if the launcher hasn't ended them by then.
constexpr std::chrono::seconds kWaitForRankOne(3);
constexpr std::chrono::milliseconds kTimeForLastWords(200);

absl::StatusOr<std::vector<std::string>> GatherHostNames(Communicator& group) {
  std::array<char, HOST_NAME_MAX + 1> mine{};
  gethostname(mine.data(), HOST_NAME_MAX);
  ASSIGN_OR_RETURN(const auto all, AllGatherValue(group, mine));
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const auto& name : all) names.emplace_back(name.data());
  return names;
}

}  // namespace

Network::Network(World& world, NetworkOptions options)
    : world_(world),
      options_(std::move(options)),
      rank_(world.all().rank()),
      ranks_(world.all().size()) {}

Network::~Network() {
  {
    const std::lock_guard lock(ending_mutex_);
    ended_ = true;
  }
  if (ending_.joinable()) ending_.join();  // which ends the process
  spoke_.reset();
  hub_.reset();
}

absl::Status Network::Join() {
  if (ranks_ == 1 && !options_.always_tcp) return absl::OkStatus();
  Communicator& all = world_.all();
  ASSIGN_OR_RETURN(hosts_, GatherHostNames(all));
  Invitation invitation;
  RETURN_IF_ERROR(AgreeOnStatus(all, rank_ == 0 ? OpenHub(invitation) : absl::OkStatus()));
  std::string text = invitation.Serialize();
  RETURN_IF_ERROR(BroadcastString(all, text, 0));
  if (rank_ == 0 && !options_.always_tcp) return absl::OkStatus();

  ASSIGN_OR_RETURN(invitation, Invitation::Parse(text));
  ASSIGN_OR_RETURN(auto spoke,
                   Annotate(Connect(invitation, rank_, MakeLinkOptions()), "on " + hosts_[rank_]));
  const std::lock_guard lock(ending_mutex_);
  spoke_ = std::move(spoke);
  return absl::OkStatus();
}

absl::Status Network::OpenHub(Invitation& invitation) {
  Addresses addresses;
  if (world_.node().size() < ranks_) {
    ASSIGN_OR_RETURN(addresses, AddressesForOtherHosts(options_.host));
    if (!options_.host.empty() && addresses.listen == "*") {
      options_.on_notice(absl::StrCat("--coordinator-host ", options_.host,
                                      " is no address for other hosts, so they try all of ",
                                      hosts_[0], "'s"));
    }
  } else if (!options_.host.empty()) {
    options_.on_notice("--coordinator-host has no effect on one node, where ranks use loopback");
  }
  ASSIGN_OR_RETURN(auto hub,
                   Listen(addresses, options_.port, ranks_, MakeLinkOptions(), invitation));
  const std::lock_guard lock(ending_mutex_);
  hub_ = std::move(hub);
  return absl::OkStatus();
}

LinkOptions Network::MakeLinkOptions() {
  return {.timeout_seconds = options_.heartbeat_timeout_seconds,
          .on_message = [this](Message message) { Receive(std::move(message)); },
          .on_lost =
              [this](int rank, const std::string& how) {
                if (rank == rank_) {  // rank 1 has said so already
                  options_.on_notice("rank 0 was suspended, and other ranks have left meanwhile");
                  return End({.cause = Ending::Cause::kLostRank});
                }
                End({.cause = Ending::Cause::kLostRank,
                     .message = absl::StrCat("rank ", rank, " on ", hosts_[rank], " ", how)},
                    rank_ > 1 ? kWaitForRankOne : std::chrono::seconds(0));
              },
          .on_error =
              [this](const absl::Status& status) {
                End({.message = absl::StrCat("rank ", rank_, ": ", status.message())});
              },
          .excuses_silence = options_.excuses_silence};
}

void Network::Receive(Message message) {
  if (auto* order = std::get_if<Order>(&message.body); order != nullptr && message.rank == 0) {
    orders_.Put(std::move(*order));
  } else if (auto* report = std::get_if<Report>(&message.body); report != nullptr && rank_ == 0) {
    reports_.Put({message.rank, std::move(*report)});
  } else if (auto* ending = std::get_if<Ending>(&message.body)) {
    End(std::move(*ending));
  } else if (auto* stop = std::get_if<StopRequest>(&message.body); stop != nullptr && rank_ == 0) {
    options_.on_stop_request(stop->reason);
  } else if (std::holds_alternative<Advance>(message.body)) {
    rank_ == 0 ? ReportAdvance() : world_.RenewWaits();
  }
}

void Network::ReportAdvance() {
  const auto now = std::chrono::steady_clock::now();
  if (ranks_ == 1 || now < next_advance_.load()) return;
  const std::chrono::duration<double> pause(std::min(options_.wait_timeout_seconds / 8, 5.0));
  next_advance_ = now + std::chrono::duration_cast<std::chrono::nanoseconds>(pause);
  world_.RenewWaits();
  const std::lock_guard lock(ending_mutex_);
  if (ended_) return;
  if (rank_ > 0) return spoke_->Send(0, Advance{});
  for (int rank = 1; rank < ranks_; ++rank) hub_->Send(rank, Advance{});
}

void Network::ExpectClose() {
  if (hub_) hub_->ExpectClose();
  if (spoke_) spoke_->ExpectClose();
}

void Network::SendReport(Report report) {
  if (spoke_) return spoke_->Send(0, std::move(report));
  reports_.Put({rank_, std::move(report)});
}

void Network::SendOrder(int rank, Order order) {
  if (rank > 0 || spoke_) return hub_->Send(rank, std::move(order));
  orders_.Put(std::move(order));
}

void Network::RequestStop(const std::string& reason) {
  if (rank_ == 0) return options_.on_stop_request(reason);
  spoke_->Send(0, StopRequest{reason});
}

void Network::Fail(const std::string& message) {
  if (rank_ > 0 && spoke_) {
    spoke_->Send(0, Ending{.message = message});
    std::this_thread::sleep_for(kWaitForRankZero);
  }
  // On this thread, as the error may be that no other can start.
  if (!ended_.exchange(true)) Exit({.message = message});
  for (;;) pause();
}

// A thread of its own lets the link go on beating while rows are saved.
void Network::End(Ending ending, std::chrono::seconds delay) {
  const std::lock_guard lock(ending_mutex_);
  if (ended_.exchange(true)) return;
  ending_ = std::thread([this, delay, ending = std::move(ending)] {
    std::this_thread::sleep_for(delay);
    Exit(ending);
  });
}

// MPI may not be called here, and the main thread may be waiting for the lost rank. So each rank
// exits by itself, and the launcher ends one that is frozen.
void Network::Exit(const Ending& ending) {
  const int code = options_.on_ending(ending);
  const Ending told{.cause = ending.cause};
  {
    const std::lock_guard lock(ending_mutex_);
    for (int rank = 1; hub_ && rank < ranks_; ++rank) hub_->Send(rank, told);
    if (spoke_) spoke_->Send(0, told);
  }
  std::this_thread::sleep_for(kTimeForLastWords);
  std::_Exit(code);
}

}  // namespace chorus::coordinator
