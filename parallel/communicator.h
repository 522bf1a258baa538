// Collectives on one group of ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "parallel/dtype.h"

namespace chorus {

// What this rank sends to one rank, which may be itself, and receives from it. Either may be empty.
struct Transfer {
  int peer;
  std::span<const std::byte> sent;
  std::span<std::byte> received;
};

// Every rank of the group calls the same collectives in the same order. A call that fails with
// kAborted leaves the ranks out of step, and only World::Abort can follow. Buffers are in the
// memory of the back end that the communicator serves, and calls take effect in that back end's
// stream order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual absl::Status Broadcast(std::span<std::byte> data, int root) = 0;
  // `all` receives every rank's `mine`, in rank order. All ranks send equally much.
  virtual absl::Status AllGather(std::span<const std::byte> mine, std::span<std::byte> all) = 0;
  // The order of the sum is unspecified. `dtype` is fp32 or the back end's activation dtype.
  virtual absl::Status AllReduceSum(std::span<std::byte> values, DType dtype) = 0;
  // `mine` receives this rank's piece of the sum of every rank's `all`, which is cut evenly.
  virtual absl::Status ReduceScatterSum(std::span<const std::byte> all, std::span<std::byte> mine,
                                        DType dtype) = 0;
  // Both are cut evenly. Piece j of rank i's `sent` becomes piece i of rank j's `received`.
  virtual absl::Status AllToAll(std::span<const std::byte> sent, std::span<std::byte> received) = 0;

  // Between two ranks, which name the same size. Messages arrive in order. Send may wait for
  // Receive.
  virtual absl::Status Send(std::span<const std::byte> data, int to) = 0;
  virtual absl::Status Receive(std::span<std::byte> data, int from) = 0;
  // A Send during which the host never waits. Only for groups on host memory.
  virtual absl::Status Post(std::span<const std::byte>, int /*to*/) {
    return absl::InternalError("this group cannot post a message");
  }

  // Makes all the transfers at once. Two ranks list those between them in the same order, with
  // matching sizes.
  virtual absl::Status Exchange(std::span<const Transfer>) {
    return absl::InternalError("this group cannot exchange messages");
  }
  // Waits until a message from a rank is ready to Receive, and returns true, or until `give_up`
  // holds, which is asked first. A group that cannot look for messages gives up at once.
  virtual absl::StatusOr<bool> AwaitMessage(int /*from*/, absl::FunctionRef<bool()> /*give_up*/) {
    return false;
  }

  // Runs `calls`, which are on this group, beside the stream: they follow the work that is queued
  // so far, and later work does not wait for them until Rejoin gets their ticket or a later one.
  // Not in a step that is replayed, and no other group may be called meanwhile. By default they
  // take their turn in the stream.
  using Ticket = uint64_t;
  virtual absl::StatusOr<Ticket> Beside(absl::FunctionRef<absl::Status()> calls) {
    if (absl::Status status = calls(); !status.ok()) return status;
    return Ticket{0};
  }
  virtual void Rejoin(Ticket) {}

  // While the host waits for other ranks it calls `poll` now and then, and gives up on an error.
  virtual void PollWhileWaiting(const std::function<absl::Status()>& /*poll*/) {}

  // The group of those ranks that pass the same `color`, in their present order.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Split(int color) = 0;
};

// A group of one, which needs no MPI.
std::unique_ptr<Communicator> MakeSoloCommunicator();

// The helpers below are for communicators on host memory.

// Gives every rank the root's `text`, whatever its length.
absl::Status BroadcastString(Communicator& group, std::string& text, int root);

template <typename T>
  requires std::is_trivially_copyable_v<T>
std::span<std::byte> BytesOfValue(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

template <typename T>
absl::StatusOr<std::vector<T>> AllGatherValue(Communicator& group, const T& mine) {
  std::vector<T> all(group.size());
  absl::Status status =
      group.AllGather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
  if (!status.ok()) return status;
  return all;
}

// Gives every rank the error of the lowest rank that has one, so that all stop together and one
// message is printed. The message names that rank unless it is rank 0.
absl::Status AgreeOnStatus(Communicator& group, const absl::Status& mine);

}  // namespace chorus
