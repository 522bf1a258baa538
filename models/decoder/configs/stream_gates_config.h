// The settings and weights of hyper-connections: the gates through which a block reads and writes
// a token's several residual streams.
#pragma once

#include "models/decoder/weight.h"

namespace chorus {

// Megatron's module for a block's gates. The block's own weights lie in a module beside it.
inline constexpr std::string_view kMegatronGates = "hyper_connection.";

// As in ReadStreamsOp.
struct StreamGatesWeights {
  Weight projection;  // from all streams to the logits
  Weight bias;
  Weight scales;
};

struct StreamGatesConfig {
  explicit operator bool() const { return !name.empty(); }
  // All are absent if the gates are.
  StreamGatesWeights Declare(const WeightScope& scope) const;
  bool operator==(const StreamGatesConfig&) const = default;

  std::string name;  // starts its tensors' names; empty in a model with one stream
  int streams = 1;
  bool writes = true;  // the final norm only reads
  float norm_epsilon = 0;
  float epsilon = 0;
  int column_rounds = 1;
};

}  // namespace chorus
