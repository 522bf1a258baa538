// A short check at the start of a GPU session, so that a faulty kernel cannot produce bad output.
#pragma once

#include "absl/status/status.h"
#include "models/decoder/decoder_config.h"
#include "models/quantize/options.h"
#include "parallel/communicator.h"
#include "runtime/backend.h"
#include "session/self_check/collectives.h"

namespace chorus {

// Checks the collectives of `devices`, and then each operation against the CPU. It calls Reserve,
// so call it before loading the model. Collective, but each rank returns only its own error. Unless
// that is kAborted, the other ranks return too, and the caller must make them agree.
absl::Status CheckBeforeJob(Backend& gpu, Communicator& devices, const DecoderConfig& model,
                            DType dtype, bool deterministic, doctor::Exchanges exchanges = {},
                            const QuantizeOptions& quantize = {});

}  // namespace chorus
