#include "models/decoder/vocabulary.h"

#include "util/status.h"

namespace chorus {
namespace {

// In four bits, a head loses about half as much as all the layers do. It gets eight where that
// adds at most half a bit for each of the model's weights, which a rough count of those tells.
bool HasSmallHead(const DecoderConfig& config) {
  int64_t rows = 0;  // each as long as the hidden state
  for (const LayerConfig& layer : config.layers) {
    const int64_t mlp = layer.sparse && config.experts
                            ? int64_t{config.experts->count} * config.experts->size
                            : config.mlp_size;
    rows += int64_t{2} * (config.heads + config.kv_heads) * config.head_dim +
            (config.names.gate.empty() ? 2 : 3) * mlp;
  }
  return int64_t{6} * config.vocab_size <= rows;
}

}  // namespace

WeightSpec TableSpec(const DecoderConfig& config, const std::string& name, int64_t rows,
                     Range share, MatrixRole role) {
  return {.segments = {{name + ".weight", rows, share}},
          .columns = config.hidden_size,
          .may_be_padded = true,
          .role = role};
}

// As in transformers, tied weights may be stored under either name, and two that differ are not
// tied, whatever the config says.
absl::Status Vocabulary::Request(const DecoderConfig& config, Place place, WeightLoader& loader) {
  const MatrixRole head_role =
      HasSmallHead(config) ? MatrixRole::kSmallHead : MatrixRole::kVocabulary;
  const auto table = [&](const std::string& name, MatrixRole role) {
    return TableSpec(config, name, config.vocab_size, place.share, role);
  };
  WeightSpec embedding = table(config.names.base + config.names.embedding,
                               config.tied_embeddings ? head_role : MatrixRole::kVocabulary);
  const WeightSpec head = table(config.names.head, head_role);
  bool tied = config.tied_embeddings;
  if (config.tied_embeddings && loader.Has(head.segments[0].tensor)) {
    if (!loader.Has(embedding.segments[0].tensor)) {
      embedding = head;
    } else if (place.last_stage) {
      ASSIGN_OR_RETURN(tied, loader.AreEqual(embedding, head));
    }
  }
  const bool one_matrix = head_is_embedding_.value_or(tied);
  head_is_embedding_ = one_matrix;
  if (one_matrix && !tied) {
    return Invalid("tensor ", head.segments[0].tensor, " differs from ",
                   embedding.segments[0].tensor,
                   ", and the running model has them tied (tie_word_embeddings)");
  }
  loader.SetLoading(place.first_stage || (place.last_stage && one_matrix));
  loader.Request(embedding, embedding_);
  loader.SetLoading(place.last_stage);
  if (!one_matrix) loader.Request(tied ? embedding : head, head_);
  return absl::OkStatus();
}

}  // namespace chorus
