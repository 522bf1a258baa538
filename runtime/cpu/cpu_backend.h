// The back end for the host's own cores. Activations are fp32, and every call is done on return.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/backend.h"
#include "runtime/footprint.h"

namespace chorus {

struct CpuOptions {
  int threads = 1;
  int ranks_on_node = 1;  // they share the machine's memory
  std::string instruction_set = "auto";
  bool plain_attention = false;
  bool bf16_products = false;  // a product with bf16 weights or cache rounds its inputs to bf16
  // Whether integer products may use VNNI. By default they may, unless the set is named "avx2".
  std::optional<bool> vnni;
};

// Whether this processor, kept to `instruction_set`, does them faster than products in fp32. It
// makes that the process's instruction set, as MakeCpuBackend does.
bool HasFastBf16Products(std::string_view instruction_set);

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options);

Footprint CpuFootprint(int threads);

}  // namespace chorus
