#include "models/families/mamba.h"

#include <algorithm>
#include <limits>

#include "models/families/blocks.h"
#include "models/families/common.h"
#include "util/json.h"

namespace chorus {
namespace {

// transformers 4 writes no upper limit as a bare Infinity, which is parsed as null.
void ReadStepLimit(ConfigReader& config, RecurrentConfig& mamba) {
  const Json* limit = config.Find("time_step_limit");
  if (limit == nullptr) return;
  if (limit->is_array() && limit->size() == 2 && limit->front().is_number()) {
    const auto read = [](const Json& bound) {
      return static_cast<float>(
          std::clamp<double>(bound.get<double>(), 0, std::numeric_limits<float>::max()));
    };
    const Json& most = limit->back();
    mamba.least_step = read(limit->front());
    if (most.is_null() || most == Json{{"__float__", "Infinity"}}) return;
    if (most.is_number() && most > 0 && most >= limit->front()) {
      mamba.most_step = read(most);
      return;
    }
  }
  config.Refuse("time_step_limit", "expected the least and the greatest step");
}

}  // namespace

RecurrentConfig ReadMamba(ConfigReader& config, int hidden_size) {
  constexpr RecurrentSettings kSettings{.rule = RecurrenceRule::kMamba2,
                                        .heads = {"mamba_n_heads", 128},
                                        .key_heads = {"mamba_n_groups", 1},
                                        .key_dim = {"mamba_d_state", 256},
                                        .conv_width = {"mamba_d_conv", 4}};
  const int64_t width = int64_t{hidden_size} * config.Count("mamba_expand", 2);
  CheckWidth(config, "mamba_expand", width);
  const int heads = config.Count(kSettings.heads.key, kSettings.heads.fallback);
  if (width % heads != 0)
    config.Refuse("mamba_n_heads", "it must divide mamba_expand * hidden_size");
  const auto head_dim = static_cast<int>(width / heads);
  if (const Json* given = config.Find("mamba_d_head");
      given != nullptr && *given != "auto" && *given != head_dim) {
    config.Refuse("mamba_d_head", "it must be mamba_expand * hidden_size / mamba_n_heads");
  }
  RecurrentConfig mamba{.shape = ReadRecurrentShape(config, kSettings, head_dim),
                        .conv_bias = config.Flag("mamba_conv_bias", true),
                        .projection_bias = config.Flag("mamba_proj_bias", false)};
  ReadStepLimit(config, mamba);
  return mamba;
}

}  // namespace chorus
