// The Highway targets that we compile for. Comes before any Highway header that dispatches.
#pragma once

// Later flavours of AVX-512 and NEON add nothing that fp32 kernels use, and our tiles are arrays
// of vectors, which scalable vectors (SVE, RVV) cannot form.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
