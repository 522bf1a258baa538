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
// Rank 1 reports a lost rank 0. Later ranks do so only if they are still alive after this delay.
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
  if (ending_.joinable()) ending_.join();  // that thread ends the process
  rank_link_.reset();
  root_link_.reset();
}

absl::Status Network::Join() {
  if (ranks_ == 1 && !options_.always_tcp) return absl::OkStatus();
  Communicator& all = world_.all();
  ASSIGN_OR_RETURN(hosts_, GatherHostNames(all));
  Invitation invitation;
  RETURN_IF_ERROR(AgreeOnStatus(all, rank_ == 0 ? OpenRootLink(invitation) : absl::OkStatus()));
  std::string text = invitation.Serialize();
  RETURN_IF_ERROR(BroadcastString(all, text, 0));
  if (rank_ == 0 && !options_.always_tcp) return absl::OkStatus();

  ASSIGN_OR_RETURN(invitation, Invitation::Parse(text));
  ASSIGN_OR_RETURN(auto link,
                   Annotate(Connect(invitation, rank_, MakeLinkOptions()), "on " + hosts_[rank_]));
  const std::lock_guard lock(ending_mutex_);
  rank_link_ = std::move(link);
  return absl::OkStatus();
}

absl::Status Network::OpenRootLink(Invitation& invitation) {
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
  ASSIGN_OR_RETURN(auto link,
                   Listen(addresses, options_.port, ranks_, MakeLinkOptions(), invitation));
  const std::lock_guard lock(ending_mutex_);
  root_link_ = std::move(link);
  return absl::OkStatus();
}

LinkOptions Network::MakeLinkOptions() {
  return {.timeout_seconds = options_.heartbeat_timeout_seconds,
          .on_message = [this](wire::Envelope message) { Receive(std::move(message)); },
          .on_lost =
              [this](int rank, const std::string& how) {
                if (rank == rank_) {  // rank 1 has printed the error already
                  options_.on_notice("rank 0 was suspended, and other ranks have left meanwhile");
                  return End(MakeEnding(wire::Ending::kLostRank));
                }
                End(MakeEnding(wire::Ending::kLostRank,
                               absl::StrCat("rank ", rank, " on ", hosts_[rank], " ", how)),
                    rank_ > 1 ? kWaitForRankOne : std::chrono::seconds(0));
              },
          .on_error =
              [this](const absl::Status& status) {
                End(MakeEnding(wire::Ending::kError,
                               absl::StrCat("rank ", rank_, ": ", status.message())));
              },
          .excuses_silence = options_.excuses_silence};
}

void Network::Receive(wire::Envelope message) {
  if (message.has_order() && message.rank() == 0) {
    orders_.Put(std::move(*message.mutable_order()));
  } else if (message.has_report() && rank_ == 0) {
    TakeReport({message.rank(), std::move(*message.mutable_report())});
  } else if (message.has_ending()) {
    End(message.ending());
  } else if (message.has_stop_request() && rank_ == 0) {
    options_.on_stop_request(message.stop_request());
  } else if (message.has_advance()) {
    rank_ == 0 ? ReportAdvance() : world_.RenewWaits();
  }
}

void Network::TakeReport(RankReport report) {
  options_.on_report ? options_.on_report(std::move(report)) : reports_.Put(std::move(report));
}

void Network::ReportAdvance() {
  const auto now = std::chrono::steady_clock::now();
  if (ranks_ == 1 || now < next_advance_.load()) return;
  const std::chrono::duration<double> pause(std::min(options_.wait_timeout_seconds / 8, 5.0));
  next_advance_ = now + std::chrono::duration_cast<std::chrono::nanoseconds>(pause);
  world_.RenewWaits();
  const std::lock_guard lock(ending_mutex_);
  if (ended_) return;
  wire::Envelope advance;
  advance.set_advance(true);
  if (rank_ > 0) return rank_link_->Send(0, advance);
  for (int rank = 1; rank < ranks_; ++rank) root_link_->Send(rank, advance);
}

void Network::ExpectClose() {
  if (root_link_) root_link_->ExpectClose();
  if (rank_link_) rank_link_->ExpectClose();
}

void Network::SendReport(wire::Report report) {
  if (rank_link_) return rank_link_->Send(0, Envelop(std::move(report)));
  TakeReport({rank_, std::move(report)});
}

void Network::SendOrder(int rank, wire::Order order) {
  if (rank > 0 || rank_link_) return root_link_->Send(rank, Envelop(std::move(order)));
  orders_.Put(std::move(order));
}

void Network::RequestStop(const std::string& reason) {
  if (rank_ == 0) return options_.on_stop_request(reason);
  wire::Envelope request;
  request.set_stop_request(reason);
  rank_link_->Send(0, request);
}

void Network::Fail(const std::string& message) {
  const wire::Ending ending = MakeEnding(wire::Ending::kError, message);
  if (rank_ > 0 && rank_link_) {
    rank_link_->Send(0, Envelop(ending));
    std::this_thread::sleep_for(kWaitForRankZero);
  }
  // Exit on this thread, as the error may be that no new thread can start.
  if (!ended_.exchange(true)) Exit(ending);
  for (;;) pause();
}

// Exits on a new thread, so that the link keeps sending heartbeats while rows are saved.
void Network::End(wire::Ending ending, std::chrono::seconds delay) {
  const std::lock_guard lock(ending_mutex_);
  if (ended_.exchange(true)) return;
  ending_ = std::thread([this, delay, ending = std::move(ending)] {
    std::this_thread::sleep_for(delay);
    Exit(ending);
  });
}

// MPI may not be called here, and the main thread may be waiting for the lost rank. So each rank
// exits by itself, and the launcher ends one that is frozen.
void Network::Exit(const wire::Ending& ending) {
  const int code = options_.on_ending(ending);
  const wire::Envelope told = Envelop(MakeEnding(ending.cause()));
  {
    const std::lock_guard lock(ending_mutex_);
    for (int rank = 1; root_link_ && rank < ranks_; ++rank) root_link_->Send(rank, told);
    if (rank_link_) rank_link_->Send(0, told);
  }
  std::this_thread::sleep_for(kTimeForLastWords);
  std::_Exit(code);
}

}  // namespace chorus::coordinator
