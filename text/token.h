// The type of a token's id.
#pragma once

#include <cstdint>

namespace chorus {

using TokenId = int32_t;

}  // namespace chorus
