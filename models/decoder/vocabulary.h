// The embedding and the head, which may be one matrix.
#pragma once

#include "models/checkpoint/weight_loader.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

class Vocabulary {
 public:
  // This rank holds the tokens `share`: of the embedding in the first stage, and of the head in
  // the last.
  struct Place {
    Range share;
    bool first_stage;
    bool last_stage;
  };

  absl::Status Request(const DecoderConfig& config, Place place, WeightLoader& loader);

  const Matrix& embedding() const { return embedding_; }
  const Matrix& head() const { return head_is_embedding_.value_or(false) ? embedding_ : head_; }

 private:
  Matrix embedding_;
  Matrix head_;
  std::optional<bool> head_is_embedding_;  // the first weights decide
};

}  // namespace chorus
