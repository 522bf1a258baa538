#include "runtime/cuda/staged_communicator.h"

#include <vector>

#include "util/status.h"

namespace chorus::cuda {
namespace {

class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Backend& backend, std::unique_ptr<Communicator> hosts)
      : backend_(backend), hosts_(std::move(hosts)) {
    hosts_->PollWhileWaiting([&backend] { return backend.Poll(); });
  }

  int rank() const override { return hosts_->rank(); }
  int size() const override { return hosts_->size(); }

  absl::Status Broadcast(std::span<std::byte> data, int root) override {
    if (size() == 1) return absl::OkStatus();
    mine_.resize(data.size());
    if (rank() == root) RETURN_IF_ERROR(Fetch(data));
    RETURN_IF_ERROR(hosts_->Broadcast(mine_, root));
    if (rank() != root) backend_.Upload(mine_, data.data());
    return absl::OkStatus();
  }

  absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    RETURN_IF_ERROR(Fetch(mine));
    all_.resize(size() * mine.size());
    RETURN_IF_ERROR(hosts_->AllGather(mine_, all_));
    backend_.Upload(all_, all.data());
    return absl::OkStatus();
  }

  absl::Status AllReduceSum(std::span<std::byte> values, DType dtype) override {
    if (size() == 1) return absl::OkStatus();
    RETURN_IF_ERROR(Fetch(values));
    RETURN_IF_ERROR(SumFetched(dtype));
    backend_.Upload(mine_, values.data());
    return absl::OkStatus();
  }

  absl::Status ReduceScatterSum(std::span<const std::byte> all, std::span<std::byte> mine,
                                DType dtype) override {
    RETURN_IF_ERROR(Fetch(all));
    RETURN_IF_ERROR(SumFetched(dtype));
    backend_.Upload(std::span(mine_).subspan(rank() * mine.size(), mine.size()), mine.data());
    return absl::OkStatus();
  }

  absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte> received) override {
    RETURN_IF_ERROR(Fetch(sent));
    all_.resize(sent.size());
    RETURN_IF_ERROR(hosts_->AllToAll(mine_, all_));
    backend_.Upload(all_, received.data());
    return absl::OkStatus();
  }

  absl::Status Send(std::span<const std::byte> data, int to) override {
    RETURN_IF_ERROR(Fetch(data));
    return hosts_->Send(mine_, to);
  }

  absl::Status Receive(std::span<std::byte> data, int from) override {
    mine_.resize(data.size());
    RETURN_IF_ERROR(hosts_->Receive(mine_, from));
    backend_.Upload(mine_, data.data());
    return absl::OkStatus();
  }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    std::vector<std::vector<std::byte>> copies;
    copies.reserve(2 * transfers.size());
    std::vector<Transfer> on_host;
    for (const auto& [peer, sent, received] : transfers) {
      backend_.Download(sent, copies.emplace_back(sent.size()).data());
      on_host.push_back({peer, copies.back(), {}});
      on_host.back().received = copies.emplace_back(received.size());
    }
    RETURN_IF_ERROR(backend_.Finish());
    RETURN_IF_ERROR(hosts_->Exchange(on_host));
    for (size_t i = 0; i < transfers.size(); ++i) {
      backend_.Upload(on_host[i].received, transfers[i].received.data());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Split(int color) override {
    ASSIGN_OR_RETURN(auto hosts, hosts_->Split(color));
    return MakeStagedCommunicator(backend_, std::move(hosts));
  }

 private:
  absl::Status Fetch(std::span<const std::byte> device) {
    mine_.resize(device.size());
    backend_.Download(device, mine_.data());
    return backend_.Finish();
  }

  absl::Status SumFetched(DType dtype) {
    const size_t count = mine_.size() / SizeOf(dtype);
    all_.resize(count * sizeof(float));
    ConvertValues(mine_.data(), dtype, all_.data(), DType::kF32, count);
    RETURN_IF_ERROR(hosts_->AllReduceSum(all_, DType::kF32));
    ConvertValues(all_.data(), DType::kF32, mine_.data(), dtype, count);
    return absl::OkStatus();
  }

  Backend& backend_;
  std::unique_ptr<Communicator> hosts_;
  std::vector<std::byte> mine_;
  std::vector<std::byte> all_;
};

}  // namespace

std::unique_ptr<Communicator> MakeStagedCommunicator(Backend& backend,
                                                     std::unique_ptr<Communicator> hosts) {
  return std::make_unique<StagedCommunicator>(backend, std::move(hosts));
}

}  // namespace chorus::cuda
