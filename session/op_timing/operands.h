// Gives a recorded op random operands on a real device, in enough copies that no call finds its
// data in the device's last-level cache.
#pragma once

#include <deque>
#include <random>
#include <vector>

#include "session/op_timing/recording.h"

namespace chorus::bench {

// The step that has begun on the device.
struct BegunStep {
  Batch batch;
  int64_t cache_slots = 0;
  int all_experts = 0;
  int32_t context = 0;  // how many tokens each sequence had before it
};

// The memory that a matrix's values or codes take, without any padding.
int64_t BytesOf(const MatrixShape& shape);

// Builds the calls of one op, and owns their memory.
class Operands {
 public:
  // The calls will touch `cold_bytes` of data before they reuse any.
  Operands(Backend& backend, const BegunStep& step, int64_t cold_bytes)
      : backend_(backend), step_(step), cold_bytes_(cold_bytes) {}
  Operands(const Operands&) = delete;
  // Queued work may still use the memory.
  ~Operands() { backend_.Finish().IgnoreError(); }

  absl::StatusOr<std::vector<AnyOp>> MakeCalls(const RecordedOp& recorded);

 private:
  // An operand's copies, which the calls take in turn.
  struct Copies {
    std::byte* first = nullptr;
    int64_t pitch = 0;
    int64_t count = 1;

    std::byte* For(size_t call) const { return first + call % count * pitch; }
  };

  // After an error, which stays in `status_`, these give null addresses and queue nothing.
  Copies Allocate(int64_t bytes, int64_t calls);
  Copies AllocateRandom(int64_t bytes, int64_t calls, DType dtype, float center = 0,
                        float spread = 1);
  template <typename T>
  std::span<T> NewArray(size_t count);
  std::span<Route> NewRoutes(size_t count);
  // Fills in random values that all calls share, such as a bias or a norm's weights.
  void Share(Tensor& tensor, float center = 0, float spread = 1);
  void Share(NormWeights& norm);

  // Returns `calls_` copies of `op`, whose members `tensors` rotate through separate buffers.
  template <typename Op, typename... Members>
  std::vector<Op> Calls(const Op& op, Members... tensors);
  void Randomize(Matrix& matrix);
  template <typename Op>
  void RotateMatrix(std::vector<Op>& ops, const Matrix* Op::* matrix);
  Copies RandomCaches(const KvCacheView& cache, CodeType code);
  template <typename Op>
  void RotateEntries(std::vector<Op>& ops, EntryCache Op::* cache);

  // Each takes a copy of the recorded op, and returns its calls with real operands.
  std::vector<EmbedOp> Bind(EmbedOp op);
  std::vector<LinearOp> Bind(LinearOp op);
  std::vector<HeadLinearOp> Bind(HeadLinearOp op);
  std::vector<CopyHeadsOp> Bind(CopyHeadsOp op);
  std::vector<AddNormOp> Bind(AddNormOp op);
  std::vector<GatedNormOp> Bind(GatedNormOp op);
  std::vector<RescaleOp> Bind(RescaleOp op);
  std::vector<RopeTableOp> Bind(RopeTableOp op);
  std::vector<AttentionOp> Bind(AttentionOp op);
  std::vector<RecurrenceOp> Bind(RecurrenceOp op);
  std::vector<RotateOp> Bind(RotateOp op);
  std::vector<StoreEntriesOp> Bind(StoreEntriesOp op);
  std::vector<CompressOp> Bind(CompressOp op);
  std::vector<ChooseEntriesOp> Bind(ChooseEntriesOp op);
  std::vector<SparseAttentionOp> Bind(SparseAttentionOp op);
  std::vector<ReadStreamsOp> Bind(ReadStreamsOp op);
  std::vector<WriteStreamsOp> Bind(WriteStreamsOp op);
  std::vector<RouteOp> Bind(RouteOp op);
  std::vector<SortRoutesOp> Bind(SortRoutesOp op);
  std::vector<ExpertLinearOp> Bind(ExpertLinearOp op);
  std::vector<CombineExpertsOp> Bind(CombineExpertsOp op);
  std::vector<JoinSharesOp> Bind(JoinSharesOp op);
  std::vector<GatherRowsOp> Bind(GatherRowsOp op);
  std::vector<SampleOp> Bind(SampleOp op);

  Backend& backend_;
  BegunStep step_;
  int64_t cold_bytes_;
  int64_t calls_ = 1;
  absl::Status status_;
  std::mt19937 random_;
  std::vector<Buffer> memory_;
  std::deque<Matrix> matrices_;
};

}  // namespace chorus::bench
