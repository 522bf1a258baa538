// The short check at the start of a job on a GPU, so that a faulty kernel writes no text.
#pragma once

#include "absl/status/status.h"
#include "models/decoder/decoder_config.h"
#include "parallel/communicator.h"
#include "runtime/backend.h"
#include "session/self_check/collectives.h"

namespace chorus {

// Runs the collectives of `devices`, and then each operation against the CPU. It calls Reserve, so
// it comes before the model is loaded. Collective, but an error is this rank's alone: unless it is
// a kAborted, the others return too, and the caller lets them agree.
absl::Status CheckBeforeJob(Backend& gpu, Communicator& devices, const DecoderConfig& model,
                            DType dtype, bool deterministic, doctor::Exchanges exchanges = {});

}  // namespace chorus
