#include "tests/emulator/libraries/nccl_operation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <vector>

#include "runtime/dtype.h"
#include "tests/emulator/libraries/nccl_communicator.h"
#include "tests/emulator/libraries/values.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator::nccl {
namespace {

size_t ElementBytes(ncclDataType_t type) {
  switch (type) {
    case ncclFloat16:
    case ncclBfloat16:
      return 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
      return 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
      return 8;
    default:
      return 1;
  }
}

DType SummedType(ncclDataType_t type) {
  if (type == ncclFloat32) return DType::kF32;
  if (type == ncclFloat16) return DType::kF16;
  if (type == ncclBfloat16) return DType::kBF16;
  Unimplemented(std::format("sums of data type {}", static_cast<int>(type)));
}

size_t BlockBytes(const Operation& operation) {
  return operation.count * ElementBytes(operation.type);
}

std::span<const std::byte> Input(const Operation& operation) {
  if (operation.kind == Kind::kRecv) return {};
  if (operation.kind == Kind::kBroadcast && operation.rank != operation.peer) return {};
  const size_t blocks = operation.kind == Kind::kReduceScatter ? operation.ranks : 1;
  return {operation.input, blocks * BlockBytes(operation)};
}

std::span<std::byte> Output(const Operation& operation) {
  if (operation.kind == Kind::kSend) return {};
  const size_t blocks = operation.kind == Kind::kAllGather ? operation.ranks : 1;
  return {operation.output, blocks * BlockBytes(operation)};
}

// Sums elements [begin, end) around a ring that ends at rank `last`. Each hop carries the running
// sum in the data's own type. The ring's direction depends on the count.
void SumAroundRing(const Operation& operation, std::span<const std::span<const std::byte>> parts,
                   size_t begin, size_t end, int last) {
  const DType dtype = SummedType(operation.type);
  const int step = std::popcount(operation.count) % 2 == 0 ? 1 : operation.ranks - 1;
  std::vector<float> sums(end - begin);
  std::vector<float> terms(end - begin);
  for (int hop = 1; hop <= operation.ranks; ++hop) {
    const std::byte* part = parts[(last + hop * step) % operation.ranks].data();
    LoadValues(part + begin * SizeOf(dtype), dtype, 1, hop == 1 ? sums : terms);
    if (hop == 1) continue;
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
    RoundValues(sums, dtype);
  }
  StoreValues(sums, dtype, operation.output + begin * SizeOf(dtype));
}

}  // namespace

std::string_view NameOf(Kind kind) {
  constexpr std::array kNames = {"ncclBroadcast",     "ncclAllGather", "ncclAllReduce",
                                 "ncclReduceScatter", "ncclSend",      "ncclRecv"};
  return kNames[static_cast<size_t>(kind)];
}

std::string Signature::ToString() const {
  std::string text =
      std::format("{} of {} values of data type {}",
                  kind == Kind::kSend ? "a transfer" : NameOf(kind), count, static_cast<int>(type));
  if (kind == Kind::kBroadcast) text += std::format(" from rank {}", root);
  if (kind != Kind::kSend) text += std::format(", its collective {}", call);
  if (input_offset >= 0) text += std::format(", from registered byte {}", input_offset);
  if (output_offset >= 0) text += std::format(", to registered byte {}", output_offset);
  if (window >= 0) text += std::format(" of window {}", window);
  return captured ? text + ", in a graph" : text;
}

Signature Operation::signature() const {
  return {.kind = kind == Kind::kRecv ? Kind::kSend : kind,
          .type = type,
          .count = count,
          .root = kind == Kind::kBroadcast ? peer : 0,
          .captured = captured,
          .input_offset = input_offset,
          .output_offset = output_offset,
          .window = window,
          .call = call};
}

void Operation::CheckBuffers() const {
  if (kind == Kind::kAllReduce || kind == Kind::kReduceScatter) SummedType(type);
  const auto address = [](const std::byte* data) { return reinterpret_cast<uintptr_t>(data); };
  const auto check = [&](const char* name, std::span<const std::byte> buffer) {
    if (buffer.empty()) return;
    if (!IsDeviceMemory(buffer.data(), buffer.size())) {
      Fault(std::format("{}: the {} buffer is not within device memory", NameOf(kind), name));
    }
    if (address(buffer.data()) % ElementBytes(type) != 0) {
      Fault(std::format("{}: the {} buffer is not aligned to its type", NameOf(kind), name));
    }
  };
  const size_t input_bytes = Input(*this).size();
  const size_t output_bytes = Output(*this).size();
  check("send", Input(*this));
  check("receive", Output(*this));

  const uintptr_t from = address(input);
  const uintptr_t to = address(output);
  if (std::max(from, to) >= std::min(from + input_bytes, to + output_bytes)) return;
  const size_t own_block = rank * BlockBytes(*this);
  if (from + (kind == Kind::kReduceScatter ? own_block : 0) !=
      to + (kind == Kind::kAllGather ? own_block : 0)) {
    Fault(std::format("{}: the buffers overlap, and not as its in-place form", NameOf(kind)));
  }
}

std::span<const std::byte> Operation::PartFor(int other) const {
  if (kind != Kind::kReduceScatter) return Input(*this);
  return Input(*this).subspan(other * BlockBytes(*this), BlockBytes(*this));
}

void Operation::Finish(std::span<const std::span<const std::byte>> parts) const {
  switch (kind) {
    case Kind::kSend:
      return;
    case Kind::kBroadcast:
    case Kind::kRecv:
      std::ranges::copy(parts[peer], output);
      return;
    case Kind::kAllGather:
      for (int other = 0; other < ranks; ++other) {
        std::ranges::copy(parts[other], output + other * BlockBytes(*this));
      }
      return;
    case Kind::kReduceScatter:
      return SumAroundRing(*this, parts, 0, count, rank);
    case Kind::kAllReduce:
      for (int chunk = 0; chunk < ranks; ++chunk) {
        SumAroundRing(*this, parts, count * chunk / ranks, count * (chunk + 1) / ranks, chunk);
      }
      return;
  }
}

void Operation::Spoil() const {
  if (!Output(*this).empty()) Output(*this).back() ^= std::byte{0x20};
}

}  // namespace chorus::emulator::nccl
