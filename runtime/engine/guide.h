// A rule for which tokens a sequence may go on with, such as a grammar.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/sampling.h"
#include "text/token.h"

namespace chorus {

// Each sequence has its own. Its answers depend on the tokens alone, which keeps the bytes the same
// under speculation, preemption and resuming. `generated` only grows from call to call. One thread
// calls it at a time, but not always the same one.
class Guide {
 public:
  // Gets the mask for the token after so many of the draft's tokens. Empty allows every token.
  using TakeMask = absl::FunctionRef<void(size_t drafted, std::span<const MaskWord> mask)>;

  virtual ~Guide() = default;

  // Waits up to `patience` for what it needs, such as a compiled grammar. None if that is still
  // missing. The other methods may be called once this has returned OK. kUnavailable means that the
  // machine is at fault, which fails the engine's next step. Any other error fails the request.
  virtual std::optional<absl::Status> Prepare(std::chrono::milliseconds patience) = 0;

  // Makes a mask in `scratch` for the token after `generated`, and one after each token of `draft`.
  // Each allows at least one token.
  virtual void MakeMasks(std::span<const TokenId> generated, std::span<const TokenId> draft,
                         std::span<MaskWord> scratch, TakeMask take) = 0;

  // The likeliest tokens for the text that must follow `generated`, if any must.
  virtual std::vector<TokenId> ForcedTokens(std::span<const TokenId> generated) = 0;
};

// One sequence's part in a step's masks.
struct MaskJob {
  Guide* guide;
  std::span<const TokenId> generated;
  std::span<const TokenId> draft;
  int32_t first_mask;  // as in LogitsRequest; each token of the draft has the next
};

}  // namespace chorus
