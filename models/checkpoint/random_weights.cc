#include "models/checkpoint/random_weights.h"

#include <algorithm>

namespace chorus {

RandomField RandomShareOf(const WeightSpec& spec, const Segment& segment) {
  // A standard deviation of 0.018, near the 0.02 that models start their training with.
  constexpr float kSpread = 0x1p-5F;
  const bool is_norm = spec.columns == 0 && segment.tensor.ends_with(".weight");
  RandomField whole{.spread = kSpread,
                    .center = is_norm ? 1.0F : 0.0F,
                    .row_step = spec.transposed ? 1 : std::max<int64_t>(spec.columns, 1),
                    .column_step = spec.transposed ? segment.rows : 1};
  for (const unsigned char byte : segment.tensor) whole.key = MixKey(whole.key, byte);
  return whole.From(segment.share.begin, spec.column_share.begin);
}

}  // namespace chorus
