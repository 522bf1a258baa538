#include "session/self_check/collectives.h"

#include <algorithm>
#include <iterator>

#include "runtime/check/workbench.h"

namespace chorus::doctor {
namespace {

using check::Values;
using check::Workbench;

constexpr int kCount = 1031;

// Whole numbers that are exact in any dtype, and that tell the ranks apart.
Values ValuesOf(int rank) {
  Values values(kCount);
  for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>(MixKey(rank, i) % 256);
  return values;
}

absl::Status Expect(Workbench& bench, const Tensor& tensor, const Values& expected) {
  ASSIGN_OR_RETURN(const Values actual, bench.Read(tensor));
  return check::Compare(actual, expected, 0);
}

absl::Status Broadcast(Workbench& bench, Communicator& group) {
  const int root = group.size() - 1;
  ASSIGN_OR_RETURN(const Tensor data, bench.Put(ValuesOf(group.rank()), 1));
  RETURN_IF_ERROR(group.Broadcast(data.bytes(), root));
  return Expect(bench, data, ValuesOf(root));
}

// `all` has a row for each rank, and `mine` one.
absl::Status AllGather(Workbench& bench, Communicator& group, const Tensor& mine,
                       const Tensor& all) {
  bench.Write(ValuesOf(group.rank()), mine);
  RETURN_IF_ERROR(group.AllGather(mine.bytes(), all.bytes()));
  Values expected;
  for (int rank = 0; rank < group.size(); ++rank) {
    const Values theirs = ValuesOf(rank);
    expected.insert(expected.end(), theirs.begin(), theirs.end());
  }
  return Expect(bench, all, expected);
}

absl::Status AllGather(Workbench& bench, Communicator& group) {
  const DType dtype = bench.backend().activation_dtype();
  ASSIGN_OR_RETURN(const Tensor mine, bench.NewTensor(1, kCount, dtype));
  ASSIGN_OR_RETURN(const Tensor all, bench.NewTensor(group.size(), kCount, dtype));
  return AllGather(bench, group, mine, all);
}

absl::Status AllGatherRegistered(Backend& backend, Communicator& group) {
  const DType dtype = backend.activation_dtype();
  const size_t bytes = kCount * SizeOf(dtype);
  ASSIGN_OR_RETURN(const Buffer mine, backend.AllocateRegistered(bytes, group));
  ASSIGN_OR_RETURN(const Buffer all, backend.AllocateRegistered(group.size() * bytes, group));
  Workbench bench(backend);
  return AllGather(bench, group, {mine.data(), dtype, 1, kCount},
                   {all.data(), dtype, group.size(), kCount});
}

// Only two ranks contribute to each value, so the sum is exact in any order and for any group size.
absl::Status Sum(Workbench& bench, Communicator& group, DType dtype, bool scatter) {
  const int count = kCount * (scatter ? group.size() : 1);
  Values mine(count);
  Values expected(count);
  for (int i = 0; i < count; ++i) {
    for (const int term : {i, i + 1}) {
      const auto value = static_cast<float>(1 + term % 127);
      expected[i] += value;
      if (term % group.size() == group.rank()) mine[i] += value;
    }
  }
  ASSIGN_OR_RETURN(const Tensor values, bench.NewTensor(1, count, dtype));
  bench.Write(mine, values);
  if (!scatter) {
    RETURN_IF_ERROR(group.AllReduceSum(values.bytes(), dtype));
    return Expect(bench, values, expected);
  }
  ASSIGN_OR_RETURN(const Tensor piece, bench.NewTensor(1, kCount, dtype));
  RETURN_IF_ERROR(group.ReduceScatterSum(values.bytes(), piece.bytes(), dtype));
  const auto first = expected.begin() + group.rank() * kCount;
  return Expect(bench, piece, Values(first, first + kCount));
}

absl::Status AllToAll(Workbench& bench, Communicator& group) {
  Values mine;
  Values expected;
  for (int peer = 0; peer < group.size(); ++peer) {
    std::ranges::copy(ValuesOf(group.rank() * group.size() + peer), std::back_inserter(mine));
    std::ranges::copy(ValuesOf(peer * group.size() + group.rank()), std::back_inserter(expected));
  }
  ASSIGN_OR_RETURN(const Tensor sent, bench.Put(mine, group.size()));
  ASSIGN_OR_RETURN(const Tensor received, bench.NewTensor(group.size(), kCount, sent.dtype));
  RETURN_IF_ERROR(group.AllToAll(sent.bytes(), received.bytes()));
  return Expect(bench, received, expected);
}

// Rank 0's values pass from each rank to the next, as through a pipeline.
absl::Status Relay(Workbench& bench, Communicator& group) {
  const int rank = group.rank();
  ASSIGN_OR_RETURN(const Tensor data, bench.Put(ValuesOf(rank), 1));
  if (rank > 0) RETURN_IF_ERROR(group.Receive(data.bytes(), rank - 1));
  if (rank + 1 < group.size()) RETURN_IF_ERROR(group.Send(data.bytes(), rank + 1));
  return Expect(bench, data, ValuesOf(0));
}

absl::Status OutOfStep(const absl::Status& status) { return absl::AbortedError(status.message()); }

}  // namespace

absl::Status CheckCollectives(Backend& backend, Communicator& group, Exchanges exchanges) {
  Workbench bench(backend);
  absl::Status first_wrong;
  const auto note = [&](const absl::Status& status, std::string_view name, DType dtype) {
    const absl::Status named =
        Annotate(status, absl::StrCat(name, " (", kCount, " values in ", NameOf(dtype), ", ",
                                      group.size(), " ranks)"));
    first_wrong.Update(named);
    return named.ok() || absl::IsDataLoss(named) ? absl::OkStatus() : OutOfStep(named);
  };
  const DType own = backend.activation_dtype();
  if (exchanges.gathers_and_sums) {
    RETURN_IF_ERROR(note(Broadcast(bench, group), "Broadcast", own));
    RETURN_IF_ERROR(note(AllGather(bench, group), "AllGather", own));
    for (const DType dtype : {own, DType::kF32}) {
      RETURN_IF_ERROR(note(Sum(bench, group, dtype, /*scatter=*/false), "AllReduceSum", dtype));
    }
    RETURN_IF_ERROR(note(Sum(bench, group, own, /*scatter=*/true), "ReduceScatterSum", own));
  }
  if (exchanges.all_to_all) RETURN_IF_ERROR(note(AllToAll(bench, group), "AllToAll", own));
  if (exchanges.relay) RETURN_IF_ERROR(note(Relay(bench, group), "Send and Receive", own));
  return first_wrong;
}

absl::Status CheckRegisteredMemory(Backend& backend, Communicator& group) {
  const absl::Status status =
      Annotate(AllGatherRegistered(backend, group), "AllGather in registered memory");
  return status.ok() || absl::IsDataLoss(status) ? status : OutOfStep(status);
}

absl::Status CheckSplit(Backend& backend, Communicator& group) {
  const int color = group.rank() % 2;
  const absl::StatusOr<std::unique_ptr<Communicator>> half = group.Split(color);
  if (!half.ok()) return OutOfStep(Annotate(half.status(), "Split"));
  const int size = (group.size() + 1 - color) / 2;
  if ((*half)->rank() != group.rank() / 2 || (*half)->size() != size) {
    return absl::AbortedError(absl::StrCat("Split made this rank ", (*half)->rank(), " of ",
                                           (*half)->size(), " instead of ", group.rank() / 2,
                                           " of ", size));
  }
  return Annotate(CheckCollectives(backend, **half), "after Split");
}

}  // namespace chorus::doctor
