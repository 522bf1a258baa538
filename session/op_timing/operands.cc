#include "session/op_timing/operands.h"

#include <algorithm>
#include <cmath>

#include "runtime/check/random_codes.h"
#include "util/status.h"

namespace chorus::bench {
namespace {

// If this many calls still fit in the cache, the op is so small that its launch dominates its time.
constexpr int64_t kMostCalls = 4096;
constexpr int64_t kOperandAlignment = 256;

}  // namespace

int64_t BytesOf(const MatrixShape& shape) {
  if (shape.format.is_quantized()) return QuantizedPlanes(shape).bytes;
  return shape.parts * shape.rows * shape.columns * SizeOf(shape.dtype);
}

Operands::Copies Operands::Allocate(int64_t bytes, int64_t calls) {
  const int64_t pitch = RoundUp(bytes + 1, kOperandAlignment);
  const int64_t count = std::min(CeilDiv(cold_bytes_, pitch), calls);
  // On the CPU, memory is committed only when touched, so Backend::Allocate would not fail.
  if (count * pitch > backend_.FreeBytes()) status_.Update(absl::ResourceExhaustedError("no room"));
  if (!status_.ok()) return {};
  absl::StatusOr<Buffer> buffer = backend_.Allocate(count * pitch);
  status_ = buffer.status();
  if (!status_.ok()) return {};
  return {memory_.emplace_back(*std::move(buffer)).data(), pitch, count};
}

Operands::Copies Operands::AllocateRandom(int64_t bytes, int64_t calls, DType dtype, float center,
                                          float spread) {
  const Copies copies = Allocate(bytes, calls);
  const auto values = static_cast<int64_t>(copies.count * copies.pitch / SizeOf(dtype));
  if (status_.ok())
    backend_.FillRandom({random_(), spread, center}, {copies.first, dtype, 1, values});
  return copies;
}

template <typename T>
std::span<T> Operands::NewArray(size_t count) {
  std::byte* data = Allocate(count * sizeof(T), 1).first;
  return {reinterpret_cast<T*>(data), status_.ok() ? count : 0};
}

// Routes are uniform and independent over all experts, as the roofline assumes.
std::span<Route> Operands::NewRoutes(size_t count) {
  const std::span<Route> placed = NewArray<Route>(count);
  std::vector<Route> routes(placed.size());
  for (Route& route : routes) route = {static_cast<int32_t>(random_() % step_.all_experts), 0.125F};
  backend_.Upload(std::as_bytes(std::span(routes)), std::as_writable_bytes(placed).data());
  return placed;
}

void Operands::Share(Tensor& tensor, float center, float spread) {
  if (tensor)
    tensor.data = AllocateRandom(tensor.bytes().size(), 1, tensor.dtype, center, spread).first;
}

// Weights are 1: some norms run in place, so other weights would compound over repeated calls.
void Operands::Share(NormWeights& norm) {
  Share(norm.weight, /*center=*/1, /*spread=*/0);
  Share(norm.bias);
}

template <typename Op, typename... Members>
std::vector<Op> Operands::Calls(const Op& op, Members... tensors) {
  std::vector<Op> ops(calls_, op);
  for (Tensor Op::* const member : {tensors...}) {
    const Tensor& like = op.*member;
    if (!like) continue;
    const Copies copies = AllocateRandom(like.bytes().size(), calls_, like.dtype);
    for (size_t call = 0; call < ops.size(); ++call) (ops[call].*member).data = copies.For(call);
  }
  return ops;
}

void Operands::Randomize(Matrix& matrix) {
  const float spread = 1 / std::sqrt(static_cast<float>(matrix.columns));
  if (!matrix.format.is_quantized()) {
    for (int64_t part = 0; part < matrix.parts; ++part) {
      backend_.RandomizeMatrixRows({random_(), spread}, Range{part, part + 1} * matrix.rows,
                                   matrix);
    }
    return;
  }
  // The host makes codes, so a block of rows is repeated: from another row in each part, and with a
  // prime length, so that no tile could be mistaken for another.
  constexpr int64_t kBlockRows = 251;
  std::vector<uint64_t> seeds(kBlockRows);
  std::ranges::generate(seeds, std::ref(random_));
  const check::RandomCodes block(matrix.format, matrix.columns, seeds, 2 * spread);
  for (int64_t part = 0; part < matrix.parts; ++part) {
    for (int64_t row = 0; row < matrix.rows;) {
      const int64_t first = (part + row) % kBlockRows;
      const Range piece{first, std::min(kBlockRows, first + matrix.rows - row)};
      backend_.WriteQuantizedRows(block.rows().Rows(piece), part * matrix.rows + row, matrix);
      row += piece.size();
    }
  }
}

template <typename Op>
void Operands::RotateMatrix(std::vector<Op>& ops, const Matrix* Op::* matrix) {
  const MatrixShape shape = *(ops.front().*matrix);
  const int64_t bytes = BytesOf(shape);
  const int64_t count = std::min(CeilDiv(cold_bytes_, bytes + 1), calls_);
  if (count * bytes > backend_.FreeBytes()) status_.Update(absl::ResourceExhaustedError("no room"));
  for (int64_t copy = 0; copy < count && status_.ok(); ++copy) {
    absl::StatusOr<Matrix> made = backend_.AllocateMatrix(shape);
    status_ = made.status();
    if (!status_.ok()) return;
    Matrix& kept = matrices_.emplace_back(*std::move(made));
    Randomize(kept);
    for (int64_t call = copy; call < calls_; call += count) ops[call].*matrix = &kept;
  }
}

Operands::Copies Operands::RandomCaches(const KvCacheView& cache, CodeType code) {
  const auto bytes = static_cast<int64_t>(backend_.KvCacheBytes(cache, step_.cache_slots));
  // No byte of a bf16 in this range is FP8's NaN, and any two make a plausible fp32 scale. So they
  // suit an 8-bit cache of any layout.
  return code == CodeType::kNone ? AllocateRandom(bytes, calls_, cache.dtype)
                                 : AllocateRandom(bytes, calls_, DType::kBF16, 0.0112F, 0.0033F);
}

template <typename Op>
void Operands::RotateEntries(std::vector<Op>& ops, EntryCache Op::* cache) {
  const EntryCache like = ops.front().*cache;
  if (!like) return;
  const Copies copies = RandomCaches(like.room, like.code);
  for (size_t call = 0; call < ops.size(); ++call) (ops[call].*cache).room.data = copies.For(call);
}

std::vector<EmbedOp> Operands::Bind(EmbedOp op) {
  std::vector ops = Calls(op, &EmbedOp::output);
  RotateMatrix(ops, &EmbedOp::table);
  return ops;
}

std::vector<LinearOp> Operands::Bind(LinearOp op) {
  Share(op.bias);
  std::vector ops = Calls(op, &LinearOp::input, &LinearOp::output);
  RotateMatrix(ops, &LinearOp::weight);
  return ops;
}

std::vector<HeadLinearOp> Operands::Bind(HeadLinearOp op) {
  std::vector ops = Calls(op, &HeadLinearOp::input, &HeadLinearOp::output);
  RotateMatrix(ops, &HeadLinearOp::weight);
  return ops;
}

std::vector<CopyHeadsOp> Operands::Bind(CopyHeadsOp op) {
  return Calls(op, &CopyHeadsOp::from, &CopyHeadsOp::to);
}

std::vector<AddNormOp> Operands::Bind(AddNormOp op) {
  Share(op.norm);
  return Calls(op, &AddNormOp::residual, &AddNormOp::delta, &AddNormOp::output);
}

std::vector<GatedNormOp> Operands::Bind(GatedNormOp op) {
  Share(op.norm);
  return Calls(op, &GatedNormOp::values, &GatedNormOp::gate, &GatedNormOp::output);
}

// The op runs in place, so its factors are about 1, or they would compound over repeated calls.
std::vector<RescaleOp> Operands::Bind(RescaleOp op) {
  Share(op.factors, /*center=*/1, /*spread=*/0);
  op.tokens = step_.batch.tokens.first(op.tokens.size());
  op.growth *= 1e-9F;
  return Calls(op, &RescaleOp::values);
}

std::vector<RopeTableOp> Operands::Bind(RopeTableOp op) {
  Share(op.frequencies, /*center=*/0.5F, /*spread=*/0.5F);
  return Calls(op, &RopeTableOp::output);
}

std::vector<AttentionOp> Operands::Bind(AttentionOp op) {
  Share(op.query_norm);
  Share(op.key_norm);
  Share(op.sinks, /*center=*/8, /*spread=*/8);  // so that some rival the best keys of a trial
  // Each call rotates the queries in place. With cos = sin = sqrt(0.5), they keep their length.
  Share(op.rope_table, /*center=*/std::sqrt(0.5F), /*spread=*/0);
  std::vector ops = Calls(op, &AttentionOp::qkv, &AttentionOp::output);
  const Copies caches = RandomCaches(op.cache, op.cache.code);
  for (size_t call = 0; call < ops.size(); ++call) ops[call].cache.data = caches.For(call);
  if (op.expansion.key_up == nullptr) return ops;
  std::vector expansions = Calls(op.expansion, &LatentExpansion::queries, &LatentExpansion::output);
  RotateMatrix(expansions, &LatentExpansion::key_up);
  RotateMatrix(expansions, &LatentExpansion::value_up);
  for (size_t call = 0; call < ops.size(); ++call) ops[call].expansion = expansions[call];
  return ops;
}

std::vector<RecurrenceOp> Operands::Bind(RecurrenceOp op) {
  for (Tensor* vector : {&op.conv_weight, &op.conv_bias, &op.log_rates, &op.step_bias, &op.skip}) {
    Share(*vector);
  }
  op.states.stride = op.states.columns;  // without the other layers' states
  return Calls(op, &RecurrenceOp::input, &RecurrenceOp::steps, &RecurrenceOp::betas,
               &RecurrenceOp::states, &RecurrenceOp::scratch, &RecurrenceOp::output);
}

std::vector<RotateOp> Operands::Bind(RotateOp op) {
  Share(op.rope_table, /*center=*/std::sqrt(0.5F), /*spread=*/0);  // as for attention
  return Calls(op, &RotateOp::values);
}

std::vector<StoreEntriesOp> Operands::Bind(StoreEntriesOp op) {
  // Calls only write the cache, so one without values will do.
  const size_t bytes = backend_.KvCacheBytes(op.cache.room, step_.cache_slots);
  op.cache.room.data = NewArray<std::byte>(bytes).data();
  return Calls(op, &StoreEntriesOp::rows);
}

std::vector<CompressOp> Operands::Bind(CompressOp op) {
  Share(op.logit_bias);
  Share(op.norm);
  Share(op.frequencies, /*center=*/0.5F, /*spread=*/0.5F);
  // All calls share the inputs, of which a job keeps only the latest.
  const size_t bytes = backend_.KvCacheBytes(op.inputs.room, step_.cache_slots);
  op.inputs.room.data = AllocateRandom(bytes, 1, op.inputs.dtype).first;
  return Calls(op, &CompressOp::output);
}

std::vector<ChooseEntriesOp> Operands::Bind(ChooseEntriesOp op) {
  for (Tensor* written : {&op.scores, &op.chosen})
    written->data = NewArray<std::byte>(written->bytes().size()).data();
  std::vector ops = Calls(op, &ChooseEntriesOp::queries, &ChooseEntriesOp::head_weights);
  RotateEntries(ops, &ChooseEntriesOp::keys);
  return ops;
}

// Each token's list is spread evenly over the entries that it can see.
std::vector<SparseAttentionOp> Operands::Bind(SparseAttentionOp op) {
  Share(op.sinks);
  if (op.chosen) {
    const int64_t tokens = op.queries.rows;
    const int64_t sequence_tokens = tokens / std::ssize(step_.batch.requests);
    std::vector<int32_t> lists(tokens * op.count);
    for (int64_t token = 0; token < tokens; ++token) {
      const auto position = static_cast<int32_t>(step_.context + token % sequence_tokens);
      const int count = op.EntriesAt(position);
      for (int i = 0; i < count; ++i) {
        const Range among = chorus::Share(op.entries.EntriesAt(position), i, count);
        lists[token * op.count + i] = static_cast<int32_t>(among.begin + random_() % among.size());
      }
    }
    const std::span<std::byte> placed = std::as_writable_bytes(NewArray<int32_t>(lists.size()));
    if (status_.ok()) backend_.Upload(std::as_bytes(std::span(lists)), placed.data());
    op.chosen = {placed.data(), DType::kF32, tokens, op.count};
  }
  std::vector ops = Calls(op, &SparseAttentionOp::queries, &SparseAttentionOp::output);
  RotateEntries(ops, &SparseAttentionOp::recent);
  RotateEntries(ops, &SparseAttentionOp::entries);
  return ops;
}

std::vector<ReadStreamsOp> Operands::Bind(ReadStreamsOp op) {
  Share(op.scales);
  Share(op.bias);
  return Calls(op, &ReadStreamsOp::streams, &ReadStreamsOp::logits, &ReadStreamsOp::write_gates,
               &ReadStreamsOp::output);
}

std::vector<WriteStreamsOp> Operands::Bind(WriteStreamsOp op) {
  // Each call mixes the streams in place. With these gates, they stay bounded.
  Share(op.gates, /*center=*/0.5F / op.count, /*spread=*/0);
  return Calls(op, &WriteStreamsOp::streams, &WriteStreamsOp::delta);
}

std::vector<RouteOp> Operands::Bind(RouteOp op) {
  Share(op.bias, /*center=*/0, /*spread=*/0.01F);
  Share(op.logit_bias);
  Share(op.expert_scales);
  const float middle = static_cast<float>(op.logits.columns) / 2;
  Share(op.experts_by_token, /*center=*/middle, /*spread=*/middle);
  op.routes = NewArray<Route>(op.routes.size());
  op.tokens = step_.batch.tokens.first(op.tokens.size());
  return Calls(op, &RouteOp::logits);
}

std::vector<SortRoutesOp> Operands::Bind(SortRoutesOp op) {
  const size_t count = op.routes.size();
  const std::span<Route> all = NewRoutes(count * calls_);
  op.sorted = {NewArray<int32_t>(op.sorted.offsets.size()),
               NewArray<int32_t>(op.sorted.order.size())};
  std::vector<SortRoutesOp> ops(calls_, op);
  for (size_t call = 0; call < ops.size() && status_.ok(); ++call) {
    ops[call].routes = all.subspan(call * count, count);
  }
  return ops;
}

// Each call has routes of its own, and so reads other experts of a large matrix.
std::vector<ExpertLinearOp> Operands::Bind(ExpertLinearOp op) {
  Share(op.bias);
  std::vector ops = Calls(op, &ExpertLinearOp::input, &ExpertLinearOp::output);
  RotateMatrix(ops, &ExpertLinearOp::weight);
  for (ExpertLinearOp& call : ops) {
    const SortRoutesOp sort{
        NewRoutes(op.sorted.order.size()),
        {0, op.weight->parts},
        {NewArray<int32_t>(op.sorted.offsets.size()), NewArray<int32_t>(op.sorted.order.size())}};
    if (status_.ok()) backend_.SortRoutes(sort);
    call.sorted = sort.sorted;
  }
  return ops;
}

std::vector<CombineExpertsOp> Operands::Bind(CombineExpertsOp op) {
  if (!op.routes.empty()) op.routes = NewRoutes(op.routes.size());
  return Calls(op, &CombineExpertsOp::results, &CombineExpertsOp::shared,
               &CombineExpertsOp::shared_gate, &CombineExpertsOp::output);
}

std::vector<JoinSharesOp> Operands::Bind(JoinSharesOp op) {
  return Calls(op, &JoinSharesOp::shares, &JoinSharesOp::whole);
}

std::vector<GatherRowsOp> Operands::Bind(GatherRowsOp op) {
  return Calls(op, &GatherRowsOp::from, &GatherRowsOp::to);
}

std::vector<SampleOp> Operands::Bind(SampleOp op) {
  op.requests = step_.batch.requests.first(op.logits.rows);
  op.results = {NewArray<ScoredToken>(op.logits.rows)};
  return Calls(op, &SampleOp::logits);
}

absl::StatusOr<std::vector<AnyOp>> Operands::MakeCalls(const RecordedOp& recorded) {
  calls_ = std::min(CeilDiv(cold_bytes_, std::max<int64_t>(recorded.bytes, 1)), kMostCalls);
  std::vector<AnyOp> calls;
  std::visit([&](const auto& op) { std::ranges::copy(Bind(op), std::back_inserter(calls)); },
             recorded.op);
  RETURN_IF_ERROR(status_);
  return calls;
}

}  // namespace chorus::bench
