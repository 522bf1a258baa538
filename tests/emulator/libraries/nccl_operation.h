// One call to NCCL on one rank: the rules for its buffers, what it sends, and what it leaves.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace chorus::emulator::nccl {

enum class Kind { kBroadcast, kAllGather, kAllReduce, kReduceScatter, kSend, kRecv };

std::string_view NameOf(Kind kind);

// What the ranks of an operation must agree on. It leads every message.
struct Signature {
  Kind kind = Kind::kBroadcast;  // A receive has kSend here.
  ncclDataType_t type = ncclInt8;
  uint64_t count = 0;
  int root = 0;
  bool captured = false;
  // Where a collective's buffers lie within registered memory; -1 if they don't.
  int64_t input_offset = -1;
  int64_t output_offset = -1;
  int window = -1;    // Which one holds the output, in the order of registration.
  uint64_t call = 0;  // A collective's place among those called on its communicator.

  bool operator==(const Signature&) const = default;
  std::string ToString() const;
};

struct Operation {
  Kind kind = Kind::kBroadcast;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclInt8;
  int peer = 0;  // Or the root.

  // Known once the call is accepted.
  int rank = 0;
  int ranks = 1;
  bool captured = false;
  int64_t input_offset = -1;
  int64_t output_offset = -1;
  int window = -1;
  uint64_t call = 0;

  bool is_collective() const { return kind != Kind::kSend && kind != Kind::kRecv; }
  bool SendsTo(int other) const {
    return is_collective() || (kind == Kind::kSend && other == peer);
  }
  bool HearsFrom(int other) const {
    return is_collective() || (kind == Kind::kRecv && other == peer);
  }
  Signature signature() const;

  // Faults on buffers that NCCL would take without a word, and then crash or give wrong numbers.
  void CheckBuffers() const;

  // The part of the input that rank `other` needs.
  std::span<const std::byte> PartFor(int other) const;

  // Writes the output, given each rank's part for this one.
  void Finish(std::span<const std::span<const std::byte>> parts) const;
  // Changes the exponent of the output's last value.
  void Spoil() const;
};

}  // namespace chorus::emulator::nccl
