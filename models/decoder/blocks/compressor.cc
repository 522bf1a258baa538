#include "models/decoder/blocks/compressor.h"

#include "runtime/sparse_ops.h"

namespace chorus {

Compressor::Compressor(const BlockContext& context, const CompressedConfig& config,
                       const EntryCache& entries)
    : context_(context), config_(config), entries_(entries) {
  const int pooled_groups = config.indexer ? 2 : 1;
  entries_.rate = config.rate;
  inputs_ = {.dtype = context.dtype,
             .dim = 2 * pooled_groups * entries.dim,
             .window = pooled_groups * config.rate,
             .block_size = context.block_size};
}

void Compressor::Request(const CompressorWeights& weights, WeightLoader& loader) {
  Module both = weights.values;
  both.weight.segments = Joined({both.weight.segments, weights.logits.weight.segments});
  projection_.RequestWhole(both, loader);
  loader.Request(weights.logit_bias.Whole(), logit_bias_);
  norm_.Request(weights.norm, config_.norm_epsilon, loader);
}

void Compressor::Reserve(Workspace& space) {
  space.ExpectProducts({&projection_.weight});
  projected_ = space.Take(inputs_.dim);
  pooled_ = space.Take(entries_.dim);
}

void Compressor::AddCacheSpecs(std::vector<KvCacheView>& specs) const {
  specs.insert(specs.end(), {inputs_.RoomSpec(), entries_.RoomSpec()});
}

EntryCache Compressor::Run(const BlockStep& step, std::span<const KvCacheView, 2> caches) const {
  Backend& backend = context_.backend;
  const EntryCache inputs = inputs_.In(caches[0]);
  const EntryCache entries = entries_.In(caches[1]);
  const Tensor projected = projected_.FirstRows(step.tokens());
  const Tensor pooled = pooled_.FirstRows(step.tokens());
  backend.Linear(projection_.Op(step.input, projected));
  backend.StoreEntries(step.batch, {projected, inputs});
  backend.Compress(step.batch, {.inputs = inputs,
                                .rate = config_.rate,
                                .overlaps = config_.indexer.has_value(),
                                .logit_bias = logit_bias_,
                                .norm = norm_.weights(),
                                .frequencies = context_.ropes.FrequenciesOf(config_.rope),
                                .rope_scale = context_.ropes.ScaleOf(config_.rope),
                                .output = pooled});
  backend.StoreEntries(step.batch, {pooled, entries});
  return entries;
}

}  // namespace chorus
