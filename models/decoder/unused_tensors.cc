#include "models/decoder/unused_tensors.h"

#include <algorithm>
#include <array>

#include "absl/strings/strip.h"
#include "models/decoder/canonical_names.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr auto kHarmlessEndings = std::to_array<std::string_view>({
    // Buffers that older releases of transformers stored, and that follow from the config.
    "inv_freq",
    ".cos_cached",
    ".sin_cached",
    "position_ids",
    ".attn.bias",
    ".attn.masked_bias",
    // What training in FP8 remembers, and the scales of a cache that chorus doesn't quantise.
    "._extra_state",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
    ".k_zero_point",
    ".v_zero_point",
});
// Images never reach these, and they draft tokens without changing any.
constexpr auto kHarmlessModules =
    std::to_array<std::string_view>({"visual.", "mtp.", "mtp_layers."});
// transformers passes over this layer of a DeepSeek, where the published models have their drafter.
constexpr size_t kDeepseekDrafter = 61;

bool IsHarmless(const Checkpoint& checkpoint, const DecoderConfig& config, std::string_view name) {
  const std::string_view bare = absl::StripPrefix(name, config.names.base);
  const auto ends = [&](std::string_view ending) { return name.ends_with(ending); };
  const auto starts = [&](std::string_view module) { return bare.starts_with(module); };
  if (std::ranges::any_of(kHarmlessEndings, ends) ||
      std::ranges::any_of(kHarmlessModules, starts) ||
      name == config.names.head + ".weight") {  // a second copy of tied embeddings
    return true;
  }
  // Symmetric FP8, the only kind that is read, may still store its zeros.
  if (name.ends_with("_zero_point")) {
    const auto matrix =
        checkpoint.Describe(absl::StrCat(name.substr(0, name.rfind('.')), ".weight"));
    return matrix.ok() && matrix->widened;
  }
  const std::optional<LayerTensor> split = SplitAtLayer(name, config.names);
  return split && split->layer >= config.layers.size() &&
         (config.first_layers_only || (config.latent && split->layer == kDeepseekDrafter));
}

}  // namespace

absl::Status RefuseUnusedTensors(const Checkpoint& checkpoint, const DecoderConfig& config,
                                 std::vector<std::string> unused) {
  std::erase_if(unused,
                [&](const std::string& name) { return IsHarmless(checkpoint, config, name); });
  if (unused.empty()) return absl::OkStatus();
  const std::string& first = *std::ranges::min_element(unused);
  const absl::StatusOr<StoredTensor> stored = checkpoint.Describe(first);
  return Invalid(stored.ok() ? stored->file + ": " : "", "config.json has no use for tensor ",
                 first, unused.size() > 1 ? absl::StrCat(" and ", unused.size() - 1, " more") : "",
                 ", so these are not the weights of the model that it describes");
}

}  // namespace chorus
