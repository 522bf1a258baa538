#include "models/config/quantization_scheme.h"

#include "absl/strings/strip.h"
#include "models/config/quantization.h"
#include "parallel/range.h"
#include "util/status.h"

namespace chorus {

WeightFormat QuantizationScheme::FormatFor(int64_t columns) const {
  WeightFormat format{.code = code, .quantized_inputs = quantized_inputs};
  if (group_size == 0 && !asymmetric) return format;
  format.scale = scale;
  format.has_zeros = asymmetric;
  if (group_size == 0 || group_size >= columns) {
    format.groups = 1;
    format.group_size = static_cast<int32_t>(RoundUp(columns, kGroupUnit));
  } else {
    format.groups = static_cast<int32_t>(CeilDiv(columns, group_size));
    format.group_size = reordered || group_size % kGroupUnit != 0 ? 0 : group_size;
  }
  return format;
}

absl::StatusOr<WeightFormat> DeclaredFormat(const QuantizationConfig& config,
                                            std::string_view tensor, int64_t columns, bool usual) {
  const std::string_view module = absl::StripSuffix(tensor, ".weight");
  // transformers' routers and tables are no linear layers, so patterns pass over them.
  if (!usual && module != "lm_head") return WeightFormat();
  ASSIGN_OR_RETURN(const std::optional<int> named, config.rules.Find(module));
  const int place = named.value_or(usual ? config.of_projections : config.of_head);
  if (place == QuantizationConfig::kNotQuantized) return WeightFormat();
  return config.schemes[place].FormatFor(columns);
}

}  // namespace chorus
