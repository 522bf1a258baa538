// Takes a rank's columns out of whole quantised rows, wherever the cut falls.
#pragma once

#include "runtime/quantized_rows.h"

namespace chorus {

// A share that starts inside a group gets smaller groups that repeat its scale, or else a map.
WeightFormat FormatOfShare(const WeightFormat& whole, Range columns);

// `share` is zeroed, and has that format.
void CopyShare(const QuantizedRows& whole, Range columns, const QuantizedRows& share);

}  // namespace chorus
