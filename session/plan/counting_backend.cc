#include "session/plan/counting_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/hyper_ops.h"
#include "runtime/quantized_rows.h"
#include "runtime/sparse_ops.h"
#include "util/status.h"

namespace chorus::plan {
namespace {

double BytesOf(std::initializer_list<Tensor> tensors) {
  double bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor) bytes += 1.0 * tensor.rows * tensor.columns * SizeOf(tensor.dtype);
  }
  return bytes;
}

double ValuesInPart(const Matrix& matrix) { return 1.0 * matrix.rows * matrix.columns; }

double BytesInPart(const Matrix& matrix) {
  if (!matrix.format.is_quantized()) return ValuesInPart(matrix) * SizeOf(matrix.dtype);
  return 1.0 * QuantizedPlanes(matrix).bytes / std::max<int64_t>(matrix.parts, 1);
}

// How many of the step's tokens end a group of `rate` positions. A step that is planned for stands
// for all those near it, so this is the mean.
double GroupsEnded(const Batch& batch, int rate) { return 1.0 * batch.tokens.size() / rate; }

}  // namespace

int64_t CountingBackend::FreeBytes() const {
  return std::max<int64_t>(hardware_.memory_bytes - hardware_.footprint.headroom_bytes - taken_, 0);
}

absl::StatusOr<Buffer> CountingBackend::Allocate(size_t bytes) {
  const auto size = static_cast<int64_t>(bytes);
  if (taken_ + size > hardware_.memory_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("cannot allocate %.3g GB, with %.3g GB free", size / 1e9,
                        std::max<int64_t>(hardware_.memory_bytes - taken_, 0) / 1e9));
  }
  taken_ += size;
  return Buffer({&address_, bytes}, [this, size](std::byte*) { taken_ -= size; });
}

absl::StatusOr<Buffer> CountingBackend::AllocateOnHost(size_t bytes) {
  return Buffer({new std::byte[bytes], bytes}, [](std::byte* data) { delete[] data; });
}

absl::Status CountingBackend::Fetch(std::span<const std::byte> device, std::byte* host) {
  for (size_t at = 0; at < device.size(); at += sizeof(Route)) {
    const Route route{static_cast<int32_t>(MixKey(0, at) % experts_), 1};
    std::memcpy(host + at, &route, sizeof(route));
  }
  return absl::OkStatus();
}

absl::StatusOr<Matrix> CountingBackend::AllocateMatrix(const MatrixShape& shape) {
  ASSIGN_OR_RETURN(Buffer memory, Allocate(hardware_.footprint.matrix_bytes(shape)));
  matrices_ += static_cast<int64_t>(memory.size());
  return Matrix{shape, std::move(memory)};
}

absl::Status CountingBackend::Reserve(const WorkLimits& limits) {
  limits_ = limits;
  reserved_ = {};
  ASSIGN_OR_RETURN(const size_t bytes, hardware_.footprint.reserved_bytes(limits));
  ASSIGN_OR_RETURN(reserved_, Allocate(bytes));
  return absl::OkStatus();
}

Batch CountingBackend::BeginStep(const StepPlan& plan, const SeatState& seats) {
  const auto& expanded_tokens = hardware_.footprint.expanded_tokens;
  return {seats, plan.tokens, plan.logits, expanded_tokens ? expanded_tokens(limits_, plan) : 0};
}

void CountingBackend::Charge(double bytes, double flops) {
  if (const std::optional<Speeds>& speeds = hardware_.speeds) {
    seconds_ += std::max(bytes / speeds->memory_bytes, flops / speeds->flops);
  }
}

// Tensor cores multiply 8-bit operands twice as fast.
double CountingBackend::FlopsForRow(const Matrix& weight) const {
  const bool doubled = weight.format.quantized_inputs && QuantizesInputs(weight.format);
  return (doubled ? 1 : 2) * ValuesInPart(weight);
}

void CountingBackend::Linear(const LinearOp& op) {
  Charge(BytesInPart(*op.weight) + BytesOf({op.input, op.output}),
         FlopsForRow(*op.weight) * op.input.rows);
}

void CountingBackend::HeadLinear(const HeadLinearOp& op) {
  const double values = ValuesInPart(*op.weight) * op.weight->parts;
  Charge(values * SizeOf(op.weight->dtype) + BytesOf({op.input, op.output}),
         2 * values * op.input.rows);
}

// Routes are taken to fall evenly and independently on all experts.
void CountingBackend::ExpertLinear(const ExpertLinearOp& op) {
  const Matrix& weight = *op.weight;
  experts_ = std::max(op.all_experts, weight.parts);
  const double all_routes = 1.0 * op.sorted.order.size();
  const double routes = all_routes * weight.parts / experts_;
  const double visited = weight.parts * (1 - std::pow(1 - 1.0 / experts_, all_routes));
  const double operands = routes * (weight.columns + weight.outputs()) * SizeOf(weight.dtype);
  Charge(visited * BytesInPart(weight) + operands, routes * FlopsForRow(weight));
}

// A sequence's keys are read once, however many of its tokens the step has.
void CountingBackend::Attention(const Batch& batch, const AttentionOp& op) {
  const size_t first_expanded = batch.tokens.size() - batch.expanded_tokens;
  const auto expanded_values =
      static_cast<double>(batch.expanded_tokens == 0 ? 0
                                                     : op.expansion.queries.columns / op.heads +
                                                           op.expansion.value_up->rows);
  double products = 0;  // for each head
  int64_t slots_read = 0;
  for (size_t i = 0; i < batch.tokens.size(); ++i) {
    const int seen = std::min(batch.tokens[i].position + 1, op.window > 0 ? op.window : INT32_MAX);
    const bool expands = i >= first_expanded;
    products += seen * (expands ? expanded_values : op.cache.head_dim + op.cache.value_dim);
    if (!EndsRun(batch.tokens, i)) continue;
    slots_read += seen;
    if (expands) {
      products +=
          seen * (ValuesInPart(*op.expansion.key_up) + ValuesInPart(*op.expansion.value_up));
    }
  }
  const Range absorbed{0, op.qkv.rows - batch.expanded_tokens};
  double bytes = KvCacheBytes(op.cache, slots_read) +
                 BytesOf({op.qkv.Rows(absorbed), op.output.Rows(absorbed)});
  bytes += expanded_values * batch.expanded_tokens * op.heads * SizeOf(op.qkv.dtype);
  Charge(bytes, 2 * products * op.heads);
}

// Each sequence's state is read and written.
void CountingBackend::Recur(const Batch& batch, const RecurrenceOp& op) {
  double sequences = 0;
  for (size_t i = 0; i < batch.tokens.size(); ++i) sequences += EndsRun(batch.tokens, i) ? 1 : 0;
  Charge(2 * sequences * op.shape.state_floats() * sizeof(float) + BytesOf({op.input, op.output}));
}

void CountingBackend::Rotate(const RotateOp& op) {
  Charge(2.0 * op.values.rows * op.heads * op.rope_table.columns * SizeOf(op.values.dtype));
}

void CountingBackend::StoreEntries(const Batch& batch, const StoreEntriesOp& op) {
  Charge(GroupsEnded(batch, op.cache.rate) *
         (op.cache.entry_bytes() + op.cache.dim * SizeOf(op.rows.dtype)));
}

// Where groups overlap, each reads half of twice as many inputs.
void CountingBackend::Compress(const Batch& batch, const CompressOp& op) {
  Charge(GroupsEnded(batch, op.rate) *
         (1.0 * op.rate * op.inputs.entry_bytes() + op.output.columns * SizeOf(op.output.dtype)));
}

// A sequence's keys are read once. Each score is written and read.
void CountingBackend::ChooseEntries(const Batch& batch, const ChooseEntriesOp& op) {
  double scores = 0;
  double keys = 0;
  double listed = 0;
  for (size_t i = 0; i < batch.tokens.size(); ++i) {
    const int visible = op.keys.EntriesAt(batch.tokens[i].position);
    listed += std::min(visible, op.count);
    if (visible <= op.count) continue;
    scores += visible;
    if (EndsRun(batch.tokens, i)) keys += visible;
  }
  Charge(keys * op.keys.entry_bytes() + 2 * scores * sizeof(float) + listed * sizeof(int32_t) +
             BytesOf({op.queries, op.head_weights}),
         2 * scores * op.queries.columns);
}

// An entry is read once, however many of the step's tokens attend to it.
void CountingBackend::SparseAttention(const Batch& batch, const SparseAttentionOp& op) {
  double attended = 0;
  double read = 0;
  double by_sequence = 0;
  int sequence_tokens = 0;
  for (size_t i = 0; i < batch.tokens.size(); ++i) {
    const int32_t position = batch.tokens[i].position;
    by_sequence += op.KeysAt(position);
    ++sequence_tokens;
    if (!EndsRun(batch.tokens, i)) continue;
    const int recent = op.recent ? std::min(op.window + sequence_tokens - 1, position + 1) : 0;
    read +=
        std::min<double>(by_sequence, recent + (op.entries ? op.entries.EntriesAt(position) : 0));
    attended += std::exchange(by_sequence, 0);
    sequence_tokens = 0;
  }
  Charge(read * op.format().entry_bytes() + BytesOf({op.queries, op.output}),
         2 * attended * (op.queries.columns + op.output.columns));
}

void CountingBackend::ReadStreams(const ReadStreamsOp& op) {
  Charge(BytesOf({op.streams, op.logits, op.write_gates, op.output}));
}

void CountingBackend::WriteStreams(const WriteStreamsOp& op) {
  Charge(BytesOf({op.streams, op.streams, op.gates, op.delta}));
}

void CountingBackend::ChooseRoutes(const RouteOp& op) {
  experts_ = op.logits.columns;
  Charge(BytesOf({op.logits}));
}

void CountingBackend::SortRoutes(const SortRoutesOp& op) { Charge(1.0 * op.routes.size_bytes()); }

void CountingBackend::CombineExperts(const CombineExpertsOp& op) {
  const double read = op.routes.empty() ? 1 : std::min(1.0 * op.experts.size() / experts_, 1.0);
  Charge(read * BytesOf({op.results}) + BytesOf({op.shared, op.output}));
}

void CountingBackend::SumRows(const SumRowsOp& op) { Charge(BytesOf({op.input, op.output})); }

void CountingBackend::Embed(const Batch&, const EmbedOp& op) { Charge(2 * BytesOf({op.output})); }

void CountingBackend::CopyHeads(const CopyHeadsOp& op) {
  Charge(2.0 * op.to.rows * op.heads * op.size * SizeOf(op.to.dtype));
}

void CountingBackend::AddNorm(const AddNormOp& op) {
  Charge(BytesOf({op.residual, op.residual, op.delta, op.output}));
}

void CountingBackend::GatedNorm(const GatedNormOp& op) {
  Charge(BytesOf({op.values, op.gate, op.output}));
}

void CountingBackend::Rescale(const RescaleOp& op) {
  Charge(BytesOf({op.values, op.factors, op.values}));
}

void CountingBackend::RopeTable(const Batch&, const RopeTableOp& op) {
  Charge(BytesOf({op.output}));
}

void CountingBackend::JoinShares(const JoinSharesOp& op) { Charge(2 * BytesOf({op.whole})); }

void CountingBackend::GatherRows(const Tensor&, std::span<const LogitsRequest>, const Tensor& to) {
  Charge(2 * BytesOf({to}));
}

void CountingBackend::Sample(const Batch&, const SampleOp& op) { Charge(BytesOf({op.logits})); }

}  // namespace chorus::plan
