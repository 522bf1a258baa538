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
    // What training in FP8 remembers, and the scales of a cache, which chorus works out itself.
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

// AutoGPTQ gave a bias of zeros to each matrix that had none.
bool IsEmptyBias(const Checkpoint& checkpoint, std::string_view name) {
  std::string_view module = name;
  if (!absl::ConsumeSuffix(&module, ".bias")) return false;
  const absl::StatusOr<StoredTensor> matrix = checkpoint.Describe(absl::StrCat(module, ".weight"));
  const absl::StatusOr<StoredTensor> bias = checkpoint.Describe(name);
  if (!matrix.ok() || !matrix->format.is_quantized() || !bias.ok() ||
      bias->shape != std::vector{matrix->shape[0]}) {
    return false;
  }
  std::vector<std::byte> bytes(bias->shape[0] * SizeOf(bias->dtype));
  return checkpoint.Read(name, {0, bias->shape[0]}, {0, 1}, bytes).ok() &&
         std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes);
}

bool IsHarmless(const Checkpoint& checkpoint, const DecoderConfig& config, std::string_view name) {
  const std::string_view bare = absl::StripPrefix(name, config.names.base);
  const auto ends = [&](std::string_view ending) { return name.ends_with(ending); };
  const auto starts = [&](std::string_view module) { return bare.starts_with(module); };
  if (std::ranges::any_of(kHarmlessEndings, ends) ||
      std::ranges::any_of(kHarmlessModules, starts) ||
      std::ranges::any_of(config.names.unread, starts) ||
      name == config.names.head + ".weight") {  // a second copy of tied embeddings
    return true;
  }
  if (IsEmptyBias(checkpoint, name)) return true;
  const std::optional<LayerTensor> split = SplitAtLayer(name, config.names);
  return split && split->layer >= config.layers.size() &&
         (config.first_layers_only ||
          (config.Has<LatentConfig>() && split->layer == kDeepseekDrafter));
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
