// Gives a session new weights, and lends its memory to a trainer.
//
// These are collective over `world`. No request is running, and the leads have called Dismiss.
// kAborted means that a rank is lost or its device has failed, and all ranks must end. Every rank
// gets any other error, after which the session is as it was, unless it says otherwise below.
#pragma once

#include <filesystem>

#include "session/session.h"

namespace chorus {

// Overwrites the weights, also released ones, with those of a local Hugging Face folder or Megatron
// checkpoint, and clears the prefix cache. Its config, its tensors and samples of their values are
// checked first. If reading fails after that, the weights are lost until a reload succeeds.
// No file is read that lies outside `root`, which is canonical.
absl::Status ReloadWeights(Session& session, World& world, const std::filesystem::path& folder,
                           const std::filesystem::path& root);
// The same, from tensors that the caller has opened for the session's config.
absl::Status ReloadWeights(Session& session, World& world, const Checkpoint& checkpoint);

// Activations and CUDA graphs go with the first part that is released, and return with the last.
struct MemoryParts {
  bool weights = true;  // they wait in host memory, so on the CPU they stay where they are
  bool cache = true;    // with the recurrent states; its prefixes are forgotten
};

// These pass over the parts that are released, or resumed, already.
absl::Status ReleaseMemory(Session& session, World& world, MemoryParts parts);
absl::Status ResumeMemory(Session& session, World& world, MemoryParts parts);

}  // namespace chorus
