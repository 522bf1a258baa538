#include "models/decoder/blocks/key_chooser.h"

#include "runtime/sparse_ops.h"

namespace chorus {
namespace {

const CarriedTensors::Slot& CarriedLists(const BlockContext& context, const LatentConfig& latent) {
  constexpr const char* kName = "chosen keys";
  if (latent.borrows_choice) return context.carried.Read(kName, context.stage);
  return context.carried.Write(kName, latent.indexer->count, DType::kF32, context.stage);
}

}  // namespace

KeyChooser::KeyChooser(const BlockContext& context, const LatentConfig& latent)
    : backend_(context.backend),
      ropes_(context.ropes),
      latent_(latent),
      carried_(CarriedLists(context, latent)) {
  if (!latent.borrows_choice)
    indexer_.emplace(context, *latent.indexer, /*rate=*/1, /*rotated_from=*/0);
}

void KeyChooser::Request(const LatentWeights& weights, WeightLoader& loader) {
  if (!indexer_) return;
  indexer_->Request(weights.indexer, loader);
  to_key_.RequestWhole(weights.index_key, loader);
  key_norm_.Request(weights.index_key_norm, kLatentEpsilon, loader);
}

void KeyChooser::Reserve(Workspace& space) {
  if (!indexer_) return;
  indexer_->Reserve(space);
  space.ExpectProducts({&to_key_.weight});
  keys_ = space.Take(to_key_.weight.rows);
}

std::optional<KvCacheView> KeyChooser::CacheSpec() const {
  return indexer_ ? std::optional(indexer_->keys().RoomSpec()) : std::nullopt;
}

Tensor KeyChooser::Choose(const BlockStep& step, const Tensor& query_latents) const {
  const Tensor carried = carried_.Rows(step.tokens());
  if (!indexer_) return carried;
  const Tensor rope_table = ropes_.Of(latent_.rope, step.tokens());
  const Tensor keys = keys_.FirstRows(step.tokens());
  backend_.Linear(to_key_.Op(step.input, keys));
  key_norm_.Apply(backend_, keys, keys);
  backend_.Rotate(
      {.values = keys, .rope_table = rope_table, .interleaved = latent_.indexer->rope_interleaved});
  backend_.StoreEntries(step.batch, {keys, indexer_->keys().In(step.caches.back())});
  const Tensor chosen = carried ? carried : indexer_->Lists(step.tokens());
  indexer_->Choose(step, query_latents, rope_table, step.caches.back(), chosen);
  return chosen;
}

}  // namespace chorus
