// What the user asks to have quantised.
#pragma once

#include <optional>

#include "runtime/weight_format.h"

namespace chorus {

struct QuantizeOptions {
  CodeType weights = CodeType::kNone;  // for those that the checkpoint has not quantised
  std::optional<bool> activations;     // by default, where `weights` or the checkpoint calls for it
  CodeType cache = CodeType::kNone;
};

}  // namespace chorus
