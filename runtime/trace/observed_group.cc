#include "runtime/trace/observed_group.h"

#include <utility>

#include "util/status.h"

namespace chorus::trace {
namespace {

class ObservedGroup final : public Communicator {
 public:
  ObservedGroup(std::unique_ptr<Communicator> group, const char* name, GroupMemory memory,
                const Observers& observers)
      : group_(std::move(group)), name_(name), memory_(memory), observers_(observers) {}

  Communicator& unobserved() const { return *group_; }

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

  absl::Status Broadcast(std::span<std::byte> data, int root) override {
    const Scope scope = Collective("Broadcast", data, {"root", root});
    return group_->Broadcast(data, root);
  }

  absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    const Scope scope = Collective("AllGather", mine);
    return group_->AllGather(mine, all);
  }

  absl::Status AllReduceSum(std::span<std::byte> values, DType dtype) override {
    const Scope scope = Collective("AllReduce", values);
    return group_->AllReduceSum(values, dtype);
  }

  absl::Status ReduceScatterSum(std::span<const std::byte> all, std::span<std::byte> mine,
                                DType dtype) override {
    const Scope scope = Collective("ReduceScatter", all);
    return group_->ReduceScatterSum(all, mine, dtype);
  }

  absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte> received) override {
    const Scope scope = Collective("AllToAll", sent);
    return group_->AllToAll(sent, received);
  }

  absl::Status Send(std::span<const std::byte> data, int to) override {
    const Scope scope = Collective("Send", data, {"to", to});
    return group_->Send(data, to);
  }

  absl::Status Receive(std::span<std::byte> data, int from) override {
    const Scope scope = Collective("Receive", data, {"from", from});
    return group_->Receive(data, from);
  }

  absl::Status Post(std::span<const std::byte> data, int to) override {
    const Scope scope = Collective("Post", data, {"to", to});
    return group_->Post(data, to);
  }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    int64_t bytes = 0;
    for (const Transfer& transfer : transfers) bytes += std::ssize(transfer.sent);
    const Scope scope = Collective("Exchange", bytes);
    return group_->Exchange(transfers);
  }

  absl::StatusOr<bool> AwaitMessage(int from, absl::FunctionRef<bool()> give_up) override {
    const Scope scope(observers_, {.kind = SpanKind::kWait, .on_stream = false, .name = "Wait"});
    return group_->AwaitMessage(from, give_up);
  }

  absl::StatusOr<Ticket> Beside(absl::FunctionRef<absl::Status()> calls) override {
    beside_ = true;
    absl::StatusOr<Ticket> ticket = group_->Beside(calls);
    beside_ = false;
    return ticket;
  }

  // On the device, it lasts for as much of those calls as other work has not hidden.
  void Rejoin(Ticket ticket) override {
    const Scope scope = Collective("Rejoin", 0);
    group_->Rejoin(ticket);
  }

  void PollWhileWaiting(const std::function<absl::Status()>& poll) override {
    group_->PollWhileWaiting(poll);
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Split(int color) override {
    ASSIGN_OR_RETURN(auto part, group_->Split(color));
    return Observe(std::move(part), name_, memory_, observers_);
  }

 private:
  Scope Collective(const char* name, std::span<const std::byte> data, Detail peer = {}) const {
    return Collective(name, std::ssize(data), peer);
  }
  Scope Collective(const char* name, int64_t bytes, Detail peer = {}) const {
    return {observers_,
            {.kind = SpanKind::kCollective,
             .on_stream = memory_ == GroupMemory::kDevice && !beside_,
             .name = name,
             .group = name_,
             .details = {{{"bytes", bytes}, {"ranks", size()}, peer}}}};
  }

  std::unique_ptr<Communicator> group_;
  const char* name_;
  GroupMemory memory_;
  const Observers& observers_;
  bool beside_ = false;
};

}  // namespace

std::unique_ptr<Communicator> Observe(std::unique_ptr<Communicator> group, const char* name,
                                      GroupMemory memory, const Observers& observers) {
  if (group->size() == 1) return group;
  return std::make_unique<ObservedGroup>(std::move(group), name, memory, observers);
}

Communicator& Unobserved(Communicator& group) {
  const auto* observed = dynamic_cast<ObservedGroup*>(&group);
  return observed != nullptr ? observed->unobserved() : group;
}

}  // namespace chorus::trace
