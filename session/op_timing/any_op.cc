#include "session/op_timing/any_op.h"

namespace chorus::bench {
namespace {

struct Dispatcher {
  void operator()(const EmbedOp& op) const { backend.Embed(batch, op); }
  void operator()(const LinearOp& op) const { backend.Linear(op); }
  void operator()(const HeadLinearOp& op) const { backend.HeadLinear(op); }
  void operator()(const CopyHeadsOp& op) const { backend.CopyHeads(op); }
  void operator()(const AddNormOp& op) const { backend.AddNorm(op); }
  void operator()(const GatedNormOp& op) const { backend.GatedNorm(op); }
  void operator()(const RescaleOp& op) const { backend.Rescale(op); }
  void operator()(const RopeTableOp& op) const { backend.RopeTable(batch, op); }
  void operator()(const AttentionOp& op) const { backend.Attention(batch, op); }
  void operator()(const RecurrenceOp& op) const { backend.Recur(batch, op); }
  void operator()(const RotateOp& op) const { backend.Rotate(op); }
  void operator()(const StoreEntriesOp& op) const { backend.StoreEntries(batch, op); }
  void operator()(const CompressOp& op) const { backend.Compress(batch, op); }
  void operator()(const ChooseEntriesOp& op) const { backend.ChooseEntries(batch, op); }
  void operator()(const SparseAttentionOp& op) const { backend.SparseAttention(batch, op); }
  void operator()(const ReadStreamsOp& op) const { backend.ReadStreams(op); }
  void operator()(const WriteStreamsOp& op) const { backend.WriteStreams(op); }
  void operator()(const RouteOp& op) const { backend.ChooseRoutes(op); }
  void operator()(const SortRoutesOp& op) const { backend.SortRoutes(op); }
  void operator()(const ExpertLinearOp& op) const { backend.ExpertLinear(op); }
  void operator()(const CombineExpertsOp& op) const { backend.CombineExperts(op); }
  void operator()(const JoinSharesOp& op) const { backend.JoinShares(op); }
  void operator()(const SampleOp& op) const { backend.Sample(batch, op); }
  void operator()(const GatherRowsOp& op) const {
    backend.GatherRows(op.from, batch.requests.first(op.to.rows), op.to);
  }

  const Batch& batch;
  Backend& backend;
};

// The sizes of `rows`, then `more`.
Json RowsShape(const Tensor& rows, const Json& more = Json::object()) {
  Json shape = {{"tokens", rows.rows}, {"columns", rows.columns}};
  shape.update(more);
  return shape;
}

// Adds `key` only for what is quantised.
Json WithCode(Json shape, const char* key, CodeType code) {
  if (code != CodeType::kNone) shape[key] = NameOf(code);
  return shape;
}

Json WithFormat(Json shape, const WeightFormat& format) {
  shape = WithCode(std::move(shape), "weights", format.code);
  if (format.groups > 0) shape["groups"] = format.groups;
  if (format.is_mapped()) shape["mapped"] = true;
  if (format.quantized_inputs) shape["quantized_inputs"] = true;
  return shape;
}

// Adds `key` only where it applies, so that the usual shapes stay short.
Json WithFlag(Json shape, const char* key, bool applies) {
  if (applies) shape[key] = true;
  return shape;
}

struct Describer {
  Json operator()(const EmbedOp& op) const {
    return WithFormat(RowsShape(op.output, {{"table_rows", op.table->rows}}), op.table->format);
  }
  Json operator()(const LinearOp& op) const {
    return WithFormat({{"tokens", op.input.rows},
                       {"inputs", op.weight->columns},
                       {"outputs", op.weight->outputs()},
                       {"gated", op.weight->gated},
                       {"bias", static_cast<bool>(op.bias)},
                       {"activation", op.activation != Activation::kNone},
                       {"fp32_output", op.output.dtype != op.input.dtype}},
                      op.weight->format);
  }
  Json operator()(const HeadLinearOp& op) const {
    return {{"tokens", op.input.rows},
            {"heads", op.weight->parts},
            {"inputs", op.weight->columns},
            {"outputs", op.weight->rows}};
  }
  Json operator()(const CopyHeadsOp& op) const {
    return {{"tokens", op.to.rows}, {"heads", op.heads}, {"size", op.size}};
  }
  Json operator()(const AddNormOp& op) const {
    return RowsShape(op.residual, {{"add", static_cast<bool>(op.delta)},
                                   {"norm", static_cast<bool>(op.output)}});
  }
  Json operator()(const GatedNormOp& op) const {
    return RowsShape(op.output, {{"group", op.group}, {"gate", static_cast<bool>(op.gate)}});
  }
  Json operator()(const RescaleOp& op) const {
    return RowsShape(op.values, {{"factors", op.factors.rows * op.factors.columns},
                                 {"grows", op.growth != 0},
                                 {"soft_cap", op.soft_cap > 0},
                                 {"fp32", op.values.dtype == DType::kF32}});
  }
  Json operator()(const RopeTableOp& op) const { return RowsShape(op.output); }
  Json operator()(const AttentionOp& op) const {
    const Json shape = WithCode({{"rows", step.rows},
                                 {"tokens", step.tokens},
                                 {"context", step.context},
                                 {"heads", op.heads},
                                 {"kv_heads", op.cache.heads},
                                 {"head_dim", op.cache.head_dim},
                                 {"value_dim", op.cache.value_dim},
                                 {"latents", op.cache.kind == CacheKind::kLatents},
                                 {"window", op.window}},
                                "cache", op.cache.code);
    return WithFlag(WithFlag(shape, "sinks", static_cast<bool>(op.sinks)), "queries_only",
                    op.queries_only);
  }
  Json operator()(const RecurrenceOp& op) const {
    return {{"rows", step.rows},
            {"tokens", step.tokens},
            {"heads", op.shape.heads},
            {"key_heads", op.shape.key_heads},
            {"key_dim", op.shape.key_dim},
            {"value_dim", op.shape.value_dim},
            {"conv_width", op.shape.conv_width},
            {"delta_rule", op.shape.rule == RecurrenceRule::kGatedDelta}};
  }
  Json operator()(const RotateOp& op) const {
    return {{"tokens", op.values.rows}, {"heads", op.heads}, {"size", op.rope_table.columns}};
  }
  Json operator()(const StoreEntriesOp& op) const {
    return WithCode(RowsShape(op.rows, {{"rate", op.cache.rate}, {"context", step.context}}),
                    "cache", op.cache.code);
  }
  Json operator()(const CompressOp& op) const {
    return RowsShape(op.output,
                     {{"rate", op.rate}, {"overlaps", op.overlaps}, {"context", step.context}});
  }
  Json operator()(const ChooseEntriesOp& op) const {
    return {{"rows", step.rows},   {"tokens", step.tokens},   {"context", step.context},
            {"heads", op.heads()}, {"head_dim", op.keys.dim}, {"rate", op.keys.rate},
            {"chosen", op.count}};
  }
  Json operator()(const SparseAttentionOp& op) const {
    return WithCode({{"rows", step.rows},
                     {"tokens", step.tokens},
                     {"context", step.context},
                     {"heads", op.heads},
                     {"head_dim", op.format().dim},
                     {"value_dim", op.value_dim()},
                     {"window", op.window},
                     {"rate", op.entries ? op.entries.rate : 0},
                     {"chosen", op.count}},
                    "cache", op.format().code);
  }
  Json operator()(const ReadStreamsOp& op) const {
    return RowsShape(op.output,
                     {{"streams", op.count}, {"write_gates", static_cast<bool>(op.write_gates)}});
  }
  Json operator()(const WriteStreamsOp& op) const {
    return RowsShape(op.delta, {{"streams", op.count}});
  }
  Json operator()(const RouteOp& op) const {
    return {{"tokens", op.logits.rows}, {"experts", op.logits.columns}, {"top_k", op.rule.top_k}};
  }
  Json operator()(const SortRoutesOp& op) const {
    return {
        {"routes", op.routes.size()}, {"experts", op.experts.size()}, {"all_experts", all_experts}};
  }
  Json operator()(const ExpertLinearOp& op) const {
    const Json shape = WithFormat({{"routes", op.sorted.order.size()},
                                   {"routes_per_input", op.routes_per_input},
                                   {"experts", op.weight->parts},
                                   {"all_experts", all_experts},
                                   {"inputs", op.weight->columns},
                                   {"outputs", op.weight->outputs()},
                                   {"gated", op.weight->gated}},
                                  op.weight->format);
    return WithFlag(shape, "bias", static_cast<bool>(op.bias));
  }
  Json operator()(const CombineExpertsOp& op) const {
    return RowsShape(op.output,
                     {{"routes", op.routes.size()}, {"shared", static_cast<bool>(op.shared)}});
  }
  Json operator()(const JoinSharesOp& op) const {
    return RowsShape(op.whole, {{"ranks", op.ranks}, {"fp32", op.whole.dtype == DType::kF32}});
  }
  Json operator()(const GatherRowsOp& op) const { return RowsShape(op.to); }
  Json operator()(const SampleOp& op) const { return RowsShape(op.logits); }

  StepShape step;
  int all_experts;
};

}  // namespace

void Queue(const AnyOp& op, const Batch& batch, Backend& backend) {
  std::visit(Dispatcher{batch, backend}, op);
}

Json ShapeOf(const AnyOp& op, const StepShape& step, int all_experts) {
  return std::visit(Describer{step, all_experts}, op);
}

std::optional<HeavyOp> AsHeavyOp(const AnyOp& op, bool decoding) {
  if (const auto* linear = std::get_if<LinearOp>(&op))
    return HeavyOp{cuda::ShapeOf(*linear), linear->input.rows};
  if (const auto* experts = std::get_if<ExpertLinearOp>(&op))
    return HeavyOp{cuda::ShapeOf(*experts), std::ssize(experts->sorted.order)};
  if (const auto* attention = std::get_if<AttentionOp>(&op))
    return HeavyOp{cuda::ShapeOf(*attention, decoding), attention->qkv.rows};
  if (const auto* recurrence = std::get_if<RecurrenceOp>(&op); recurrence != nullptr && !decoding)
    return HeavyOp{cuda::ShapeOf(*recurrence), recurrence->input.rows};
  return std::nullopt;
}

}  // namespace chorus::bench
