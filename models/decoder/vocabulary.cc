#include "models/decoder/vocabulary.h"

#include "models/decoder/layout.h"
#include "util/status.h"

namespace chorus {
namespace {

// In four bits, a head loses about half as much as all the layers do. It gets eight where that
// adds at most half a bit for each of the model's weights, which a rough count of those tells.
bool HasSmallHead(const DecoderConfig& config) {
  return int64_t{6} * config.vocab_size <= RoughRows(config, Experts::kAll);
}

}  // namespace

// As in transformers, tied weights may be stored under either name, and two that differ are not
// tied, whatever the config says.
absl::Status Vocabulary::Request(const DecoderConfig& config, Place place, WeightLoader& loader) {
  const MatrixRole head_role =
      HasSmallHead(config) ? MatrixRole::kSmallHead : MatrixRole::kVocabulary;
  const OuterWeights weights = config.Declare();
  WeightSpec embedding = weights.embedding.Share({place.share});
  WeightSpec head = weights.head.Share({place.share});
  head.role = head_role;
  if (config.tied_embeddings) embedding.role = head_role;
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
