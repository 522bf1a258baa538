#include "session/tuning/trial_ops.h"

#include <algorithm>
#include <cmath>

#include "runtime/small_floats.h"
#include "session/op_timing/operands.h"

namespace chorus::tuning {
namespace {

// A tensor with a dummy address, since a null one marks an absent tensor.
Tensor Unbound(DType dtype, int64_t rows, int64_t columns, int64_t stride = 0) {
  static std::byte present;
  return {&present, dtype, rows, columns, std::max(stride, columns)};
}

// A context length just past the sliding window's edge, unless the window is huge.
int PastWindow(int window) { return std::min(window, 8192) + 3; }

std::vector<TrialRun> DecodingRuns(int rows, int window) {
  std::vector<TrialRun> runs = {{std::max(2047, PastWindow(window)), 1}};
  // Which kernel wins depends on the contexts, and many rows fit in a cache only if theirs are
  // short.
  constexpr int kAllKeys = 256'000;
  const int longest = std::min(2 * kAllKeys / rows, 2000);
  for (int row = 1; row < rows; ++row) runs.push_back({(row - 1) * 397 % longest, 1});
  return runs;
}

// A mixed step: a decode token, a draft, two prompts that share a document, a late prefill chunk
// and a fresh prompt. A small step has only the runs that fit.
std::vector<TrialRun> PromptRuns(int tokens, int window) {
  constexpr int kDocument = kAttentionSpan;
  const TrialRun wanted[] = {{300, 1},
                             {70, 3},
                             {kDocument + 9, kLongRun + 1},
                             {kDocument, kLongRun + 7, 1},
                             {tokens / 2 + PastWindow(window), tokens / 4 + 1}};
  std::vector<TrialRun> runs;
  for (const TrialRun& run : wanted) {
    if (tokens - run.tokens < kLongRun) break;
    runs.push_back(run);
    tokens -= run.tokens;
  }
  runs.push_back({0, tokens});
  return runs;
}

}  // namespace

TrialOp::TrialOp(const Trial& trial) : shape_(trial.shape) {
  std::visit([&](const auto& shape) { Describe(shape, trial.size); }, trial.shape);
}

void TrialOp::Describe(const cuda::ProductShape& shape, int64_t tokens) {
  const Matrix& weight =
      matrices_.emplace_back(Matrix{{shape.rows, shape.inputs, shape.dtype, shape.gated,
                                     /*parts=*/1, shape.weight.FormatFor(shape.inputs)}});
  const LinearOp op{.input = Unbound(shape.dtype, tokens, shape.inputs, shape.input_stride),
                    .weight = &weight,
                    .bias = shape.biased ? Unbound(shape.dtype, 1, shape.rows) : Tensor(),
                    .activation = shape.activation,
                    .output = Unbound(shape.fp32_output ? DType::kF32 : shape.dtype, tokens,
                                      weight.outputs(), shape.output_stride),
                    .gate_shape = shape.gate_shape};
  const int64_t values = tokens * (shape.inputs + weight.outputs());
  recorded_ = {.op = op, .bytes = 1.0 * values * SizeOf(shape.dtype) + bench::BytesOf(weight)};
  limits_ = {.tokens = tokens,
             .linear_inputs = shape.inputs,
             .linear_outputs = shape.rows,
             .quantized_values = weight.format.is_quantized() ? shape.rows * shape.inputs : 0,
             .quantized_inputs = shape.weight.fp8_inputs};
}

void TrialOp::Describe(const cuda::ExpertsShape& shape, int64_t routes) {
  const Matrix& weight =
      matrices_.emplace_back(Matrix{{shape.rows, shape.inputs, shape.dtype, shape.gated,
                                     shape.experts, shape.weight.FormatFor(shape.inputs)}});
  static int32_t present;
  const ExpertLinearOp op{
      .input = Unbound(shape.dtype, CeilDiv(routes, shape.routes_per_input), shape.inputs),
      .routes_per_input = shape.routes_per_input,
      .weight = &weight,
      .sorted = {std::span(&present, shape.experts + 1), std::span(&present, routes)},
      .activation = shape.activation,
      .output = Unbound(shape.dtype, routes, weight.outputs()),
      .all_experts = shape.all_experts,
      .bias = shape.biased ? Unbound(shape.dtype, 1, shape.experts * shape.rows) : Tensor(),
      .gate_shape = shape.gate_shape};
  const double visited = std::min(1.0, 1.0 * routes / shape.all_experts);
  recorded_ = {.op = op, .bytes = visited * bench::BytesOf(weight)};
  limits_ = {.tokens = 1,
             .routes = routes,
             .expert_inputs = shape.inputs,
             .expert_outputs = shape.rows,
             .quantized_inputs = shape.weight.fp8_inputs};
  all_experts_ = static_cast<int>(shape.all_experts);
}

// Rope and the norms are left out, as they run before any candidate does.
void TrialOp::Describe(const cuda::AttentionShape& shape, int64_t tokens) {
  runs_ = (shape.decoding ? DecodingRuns : PromptRuns)(static_cast<int>(tokens), shape.window);
  const KvCacheView cache = shape.cache();
  const int64_t slot_values = int64_t{cache.heads} * (cache.head_dim + cache.stored_value_dim());
  const int key_dim = shape.expanded_key_dim > 0 ? shape.expanded_key_dim : shape.head_dim;
  AttentionOp op{
      .qkv = Unbound(shape.dtype, tokens, int64_t{shape.heads} * shape.head_dim + slot_values),
      .heads = shape.heads,
      .heads_per_kv = shape.heads_per_kv,
      .head_offset = shape.head_offset,
      // So large that a few keys get most of a query's weight. One key too many or too few then
      // shows in some results, whereas a near-uniform softmax would hide it.
      .scale = 10 / std::sqrt(static_cast<float>(key_dim)),
      .window = shape.window,
      .cache = cache,
      .output = Unbound(shape.dtype, tokens, int64_t{shape.heads} * shape.value_dim),
      .sinks = shape.sinks ? Unbound(DType::kF32, 1, shape.heads) : Tensor()};
  if (shape.expanded_key_dim > 0) {
    const int plain_dim = key_dim - (shape.head_dim - shape.value_dim);
    const auto parts = [&](int64_t rows, int64_t columns) {
      return &matrices_.emplace_back(Matrix{{rows, columns, shape.dtype, false, shape.heads}});
    };
    op.expansion = {parts(shape.value_dim, plain_dim),
                    parts(shape.expanded_value_dim, shape.value_dim),
                    Unbound(shape.dtype, tokens, int64_t{shape.heads} * key_dim),
                    Unbound(shape.dtype, tokens, int64_t{shape.heads} * shape.expanded_value_dim)};
  }
  int64_t values = tokens * (op.qkv.columns + op.output.columns);
  for (const TrialRun& run : runs_) values += (run.context + run.tokens) * slot_values;
  recorded_ = {.op = op, .bytes = 1.0 * values * SizeOf(shape.dtype)};
  // The room for widening an 8-bit cache grows with a step's tokens, and must hold a whole window.
  const int64_t window_room = shape.code != CodeType::kNone ? PastWindow(shape.window) / 4 : 0;
  limits_ = {.tokens = std::max(tokens, window_room),
             .heads = shape.heads,
             .kv_heads = shape.kv_heads,
             .head_dim = shape.head_dim,
             .expanded_key_dim = shape.expanded_key_dim,
             .expanded_value_dim = shape.expanded_value_dim,
             .quantized_keys = shape.code != CodeType::kNone && shape.kind != CacheKind::kLatents};
}

void TrialOp::Describe(const cuda::ScanShape& shape, int64_t tokens) {
  runs_ = PromptRuns(static_cast<int>(tokens), 0);
  for (TrialRun& run : runs_) run.shared_spans = 0;
  const RecurrentShape sizes = shape.sizes();
  const bool mamba = shape.rule == RecurrenceRule::kMamba2;
  const auto floats = [](int64_t rows, int64_t columns) {
    return Unbound(DType::kF32, rows, columns, RoundUp(columns, 32));
  };
  const RecurrenceOp op{.shape = sizes,
                        .heads_per_key = shape.heads_per_key,
                        .head_offset = shape.head_offset,
                        .input = Unbound(shape.dtype, tokens, sizes.channels()),
                        .steps = Unbound(shape.dtype, tokens, shape.heads),
                        .betas = mamba ? Tensor() : Unbound(shape.dtype, tokens, shape.heads),
                        .conv_weight = floats(shape.conv_width, sizes.channels()),
                        .conv_bias = mamba ? floats(1, sizes.channels()) : Tensor(),
                        .log_rates = floats(1, shape.heads),
                        .step_bias = floats(1, shape.heads),
                        .skip = mamba ? floats(1, shape.heads) : Tensor(),
                        // Small time steps slow the state's decay, so it carries across chunks.
                        .most_step = 0.05F,
                        .states = floats(std::ssize(runs_), sizes.state_floats()),
                        .scratch = floats(tokens, sizes.channels() + 2 * int64_t{shape.heads}),
                        .output = Unbound(shape.dtype, tokens, sizes.value_size())};
  recorded_ = {.op = op, .bytes = 1.0 * op.scratch.bytes().size() + op.states.bytes().size()};
  limits_ = {.tokens = tokens, .recurrence = sizes};
}

// Several times what rounding gives. A faulty kernel is off by about the size of the results.
double TrialOp::Tolerance() const {
  const DType dtype = std::visit([](const auto& shape) { return shape.dtype; }, shape_);
  return 1e-4 + 16 * check::RoundingError(dtype);
}

check::Seating TrialOp::Seat(int block_size, int64_t spare_bytes) const {
  std::vector<int> lengths(runs_.size());
  std::ranges::transform(runs_, lengths.begin(),
                         [](const TrialRun& run) { return run.context + run.tokens; });
  check::Seating seating(lengths, block_size);
  for (int seat = 0; seat < std::ssize(runs_); ++seat) {
    if (runs_[seat].shared_spans == 0) continue;
    seating.ShareBlocks(seat, runs_[seat].shared_spans * kAttentionSpan / block_size);
  }
  if (const auto* op = std::get_if<AttentionOp>(&recorded_.op)) {
    const KvCacheView& cache = op->cache;
    const int64_t values =
        seating.slots() * cache.heads * (cache.head_dim + cache.stored_value_dim());
    const int64_t factor = CeilDiv(int64_t{5} << 29, values);
    if (factor * values * static_cast<int64_t>(SizeOf(cache.dtype)) <= spare_bytes)
      seating.Spread(static_cast<int>(factor));
  }
  return seating;
}

StepPlan TrialOp::Plan(check::Seating seating) const {
  StepPlan plan;
  for (int seat = 0; seat < std::ssize(runs_); ++seat) {
    const TrialRun& run = runs_[seat];
    for (int at = run.context; at < run.context + run.tokens; ++at)
      seating.AddToken(seat, at, 0, plan);
    plan.tokens[plan.tokens.size() - run.tokens].shared_spans = run.shared_spans;
    check::RequestLogits({}, plan);
  }
  return plan;
}

void MakeInputsExactInFp8(const bench::AnyOp& call, Backend& backend) {
  const auto* linear = std::get_if<LinearOp>(&call);
  const Tensor& input = linear != nullptr ? linear->input : std::get<ExpertLinearOp>(call).input;
  // Each row holds FP8's largest value, so its scale is the power of two that it is multiplied by.
  constexpr int64_t kDistinctRows = 61;
  const Tensor made = input.FirstRows(std::min(kDistinctRows, input.rows));
  std::vector<float> values(made.rows * made.stride);
  const RandomField field{.key = 1, .spread = kLargestFp8};
  for (int64_t row = 0; row < made.rows; ++row) {
    for (int64_t column = 0; column < made.columns; ++column) {
      const float level = column == row % made.columns ? kLargestFp8 : field.At(row, column);
      values[row * made.stride + column] =
          std::ldexp(Fp8Value(ToFp8(level)), -8 - static_cast<int>(row % 3));
    }
  }
  std::vector<std::byte> bytes(made.bytes().size());
  ConvertValues(values.data(), DType::kF32, bytes.data(), made.dtype, values.size());
  backend.Upload(bytes, made.data);
  for (int64_t done = made.rows; done < input.rows; done *= 2) {
    backend.Copy(input.FirstRows(std::min(done, input.rows - done)).bytes(),
                 input.row<std::byte>(done));
  }
}

std::vector<Tensor> ResultsOf(const bench::AnyOp& call) {
  if (const auto* op = std::get_if<LinearOp>(&call)) return {op->output};
  if (const auto* op = std::get_if<ExpertLinearOp>(&call)) return {op->output};
  if (const auto* op = std::get_if<RecurrenceOp>(&call)) return {op->output, op->states};
  const auto& op = std::get<AttentionOp>(call);
  return op.expansion.output ? std::vector{op.output, op.expansion.output} : std::vector{op.output};
}

}  // namespace chorus::tuning
