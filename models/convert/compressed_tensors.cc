#include "models/convert/compressed_tensors.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "models/checkpoint/tensor_files.h"
#include "models/convert/little_endian.h"
#include "models/decoder/canonical_names.h"
#include "models/quantize/quantizer.h"
#include "runtime/dtype.h"
#include "util/display.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

constexpr const char* kExpertsPattern = R"(re:.*\.experts\..*)";

// The layers' small or touchy matrices, which a job's --quantize leaves alone too.
std::set<std::string> WideMatrices(const DecoderConfig& config) {
  std::set<std::string> names;
  for (size_t i = 0; i < config.layers.size(); ++i) {
    WeightList list;
    for (const BlockConfig& block : config.layers[i].blocks) block.List(config.ScopeOf(i), list);
    for (const Weight& weight : list.weights()) {
      for (const Segment& segment : weight.segments) {
        const std::string& name = segment.tensor;
        if (weight.role != MatrixRole::kProjection || name.ends_with(".in_proj_a.weight") ||
            name.ends_with(".in_proj_b.weight") || name.ends_with(".in_proj_ba.weight")) {
          names.insert(name);
        }
      }
    }
  }
  return names;
}

// Integers fill whole words of 32 bits.
int64_t StoredRowBytes(CodeType code, int64_t columns) {
  return code == CodeType::kFp8 ? columns : 4 * CeilDiv(columns * BitsOf(code), 32);
}

// To 4 bits with no zeros, and a bf16 scale for each group.
void QuantizeSymmetrically(const Tensor& values, const QuantizedRows& target) {
  const WeightFormat& format = target.format;
  std::vector<float> wide(values.columns);
  std::byte* stored_scale = target.group_scales;
  for (int64_t row = 0; row < values.rows; ++row) {
    ConvertValues(values.row<std::byte>(row), values.dtype, wide.data(), DType::kF32, wide.size());
    const bool finite = std::ranges::all_of(wide, [](float value) { return std::isfinite(value); });
    target.row_scales[row] = finite ? 1 : NAN;
    for (int64_t first = 0; first < values.columns; first += format.group_size) {
      const auto group = std::span(wide).subspan(first, format.group_size);
      const auto [least, most] = std::ranges::minmax(group);
      // The codes run from -8 to 7, and each covers half a step on either side.
      float scale = std::max({-least / 8.5F, most / 7.5F, 1e-20F});
      ConvertValues(&scale, DType::kF32, stored_scale, DType::kBF16, 1);
      scale = ScaleValue(format.scale, stored_scale, 0);
      stored_scale += SizeOf(format.scale);
      for (int64_t i = 0; finite && i < format.group_size; ++i) {
        const float level = std::rint(std::clamp(group[i] / scale, -8.0F, 7.0F));
        target.SetCode(row, first + i, static_cast<uint8_t>(level + 8));
      }
    }
  }
}

// Zeros are packed down the columns of their tensor, those of 8 rows into a word.
class ZeroPacker {
 public:
  explicit ZeroPacker(int64_t rows) : rows_(rows) {}

  // The words that the next rows complete.
  std::string Add(const QuantizedRows& rows) {
    std::string bytes;
    words_.resize(rows.format.groups);
    const uint8_t* zero = rows.zeros;
    for (int64_t row = 0; row < rows.rows; ++row) {
      for (uint32_t& word : words_) word |= uint32_t{*zero++} << (done_ % 8 * 4);
      ++done_;
      if (done_ % 8 != 0 && done_ != rows_) continue;
      for (uint32_t& word : words_) bytes += LittleEndian(std::exchange(word, 0), 4);
    }
    return bytes;
  }

 private:
  int64_t rows_;
  int64_t done_ = 0;
  std::vector<uint32_t> words_;
};

const char* StorageName(CodeType code) {
  return code == CodeType::kFp8 ? "float-quantized" : "pack-quantized";
}

Json GroupSettings(const char* target, const WeightFormat& format) {
  Json weights = {{"type", format.is_integer() ? "int" : "float"},
                  {"num_bits", BitsOf(format.code)},
                  {"symmetric", !format.has_zeros},
                  {"dynamic", false},
                  {"strategy", format.groups > 0 ? "group" : "channel"}};
  if (format.groups > 0) weights["group_size"] = format.group_size;
  // Integers declare no inputs: vLLM runs packed ones only without, and transformers loads experts
  // only if they are packed.
  Json inputs;
  if (!format.is_integer()) {
    inputs = weights;
    inputs.update({{"dynamic", true}, {"strategy", "token"}});
  }
  return {{"targets", Json::array({target})},
          {"format", StorageName(format.code)},
          {"weights", weights},
          {"input_activations", inputs}};
}

std::string CodeBytes(const QuantizedRows& rows) {
  const int64_t size = StoredRowBytes(rows.format.code, rows.columns);
  std::string bytes;
  for (int64_t row = 0; row < rows.rows; ++row)
    bytes.append(reinterpret_cast<const char*>(rows.codes + row * rows.code_pitch()), size);
  return bytes;
}

// transformers gives experts the dtype of their scales. Every scale is exact in bf16, and not in
// fp16.
DType ScaleDType(const SourceTensor& matrix) {
  return matrix.dtype == DType::kF32 ? DType::kF32 : DType::kBF16;
}

// The format has one level of scales, so those of groups take in their rows'.
std::string ScaleBytes(const QuantizedRows& rows, DType dtype) {
  const int64_t width = std::max(rows.format.groups, 1);
  std::vector<float> scales(rows.rows * width);
  for (int64_t i = 0; i < std::ssize(scales); ++i) {
    scales[i] = rows.row_scales[i / width];
    if (rows.format.groups > 0) scales[i] *= ScaleValue(rows.format.scale, rows.group_scales, i);
  }
  std::string bytes(scales.size() * SizeOf(dtype), '\0');
  ConvertValues(scales.data(), DType::kF32, bytes.data(), dtype, scales.size());
  return bytes;
}

}  // namespace

int64_t OutputTensor::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), ValueBytes(dtype_name), std::multiplies());
}

absl::StatusOr<CompressedTensors> CompressedTensors::Plan(const SourceModel& model, CodeType code,
                                                          bool lone_experts) {
  const DecoderConfig& config = model.config();
  const TensorNames& names = config.names;
  if (names.transposed) {
    return Unsupported("compressed-tensors cannot hold this model's matrices, which are Conv1D ",
                       "layers; give --quantize to the job that runs it");
  }
  const ExpertsConfig* experts = config.Find<ExpertsConfig>();
  const std::set<std::string> wide = WideMatrices(config);
  CompressedTensors plan;
  plan.format_ = QuantizedFormat(code, config.hidden_size);
  const int group_size = plan.format_.group_size;
  const auto holds = [&](int64_t columns) { return columns % std::max(group_size, 1) == 0; };
  const std::string misfit =
      absl::StrCat("compressed-tensors needs a multiple of ", group_size, " columns");
  plan.ignored_ = {names.head};
  if (experts && !lone_experts) {
    plan.ignored_.emplace_back(kExpertsPattern);
    plan.notices_.emplace_back(
        "the experts are not quantised, as transformers loads this family's only in plain stacks");
  } else if (experts &&
             !(holds(experts->Width(config.hidden_size)) && holds(experts->expert.size))) {
    // transformers takes all experts to have one format, and cannot load them unquantised.
    plan.of_experts_ = QuantizedFormat(CodeType::kInt8, config.hidden_size);
    plan.notices_.push_back(misfit + ", so the experts get 8 bits");
  } else if (experts) {
    plan.of_experts_ = plan.format_;
    if (std::exchange(plan.of_experts_.has_zeros, false)) {
      plan.of_experts_.scale = ScaleType::kBF16;
      plan.notices_.emplace_back(
          "transformers loads experts only without zero points, so they are rounded symmetrically, "
          "a little less exactly than by a job's --quantize");
    }
  }
  std::vector<std::string> misfits;
  for (const auto& [name, tensor] : model.tensors()) {
    const std::string module(absl::StripSuffix(name, ".weight"));
    const std::optional<LayerTensor> split = SplitAtLayer(module, names);
    if (tensor.shape.size() != 2) continue;
    if (!split) {
      const bool is_no_linear =
          module == name || module == names.head || absl::StrContains(module, names.embedding);
      if (!is_no_linear) plan.ignored_.push_back(module);
      continue;
    }
    if (experts && split->name.starts_with(experts->names.experts)) {
      if (plan.quantizes_experts()) plan.quantized_[name] = true;
    } else if (wide.contains(name)) {
      plan.ignored_.push_back(module);
    } else if (holds(tensor.shape[1])) {
      plan.quantized_[name] = false;
    } else {
      plan.ignored_.push_back(module);
      misfits.push_back(name);
    }
  }
  if (plan.quantized_.empty()) return Unsupported(misfit, ", which none of the matrices has");
  if (!misfits.empty()) {
    plan.notices_.push_back(absl::StrCat(misfit, ", which leaves ",
                                         Counted(std::ssize(misfits), "tensor"),
                                         " unquantised, such as ", misfits[0]));
  }
  return plan;
}

WeightFormat CompressedTensors::FormatOf(int64_t columns, bool expert) const {
  WeightFormat format = expert ? of_experts_ : format_;
  if (format.groups > 0) format.groups = static_cast<int32_t>(columns / format.group_size);
  return format;
}

Json CompressedTensors::Settings() const {
  Json groups = {{"group_0", GroupSettings("Linear", format_)}};
  if (quantizes_experts() && of_experts_ != format_)
    groups["group_1"] = GroupSettings(kExpertsPattern, of_experts_);
  return {{"quant_method", "compressed-tensors"},
          {"format", StorageName(format_.code)},
          {"quantization_status", "compressed"},
          {"config_groups", groups},
          {"ignore", ignored_}};
}

std::vector<OutputTensor> CompressedTensors::TensorsOf(const SourceModel& model,
                                                       const std::string& tensor,
                                                       const std::string& name) const {
  const SourceTensor& matrix = model.tensors().at(tensor);
  const std::vector<int64_t>& shape = matrix.shape;
  const WeightFormat format = FormatOf(shape[1], quantized_.at(tensor));
  const OutputTensor scales = {name + "_scale",
                               ScaleDType(matrix) == DType::kF32 ? "F32" : "BF16",
                               {shape[0], std::max(format.groups, 1)}};
  if (!format.is_integer()) return {{name, "F8_E4M3", shape}, scales};
  std::vector<OutputTensor> tensors = {
      {name + "_packed", "I32", {shape[0], StoredRowBytes(format.code, shape[1]) / 4}},
      scales,
      {name + "_shape", "I64", {2}}};
  if (format.has_zeros)
    tensors.push_back({name + "_zero_point", "I32", {CeilDiv(shape[0], 8), format.groups}});
  return tensors;
}

absl::Status CompressedTensors::Stream(SourceModel& model, const std::string& tensor,
                                       TensorSink sink) const {
  enum Place : size_t { kCodes, kScales, kShape, kZeros };  // in TensorsOf
  const SourceTensor& matrix = model.tensors().at(tensor);
  const int64_t columns = matrix.shape[1];
  const int64_t row_bytes = matrix.bytes() / matrix.shape[0];
  const WeightFormat format = FormatOf(columns, quantized_.at(tensor));
  const auto quantize =
      format == QuantizedFormat(format.code, columns) ? Quantize : QuantizeSymmetrically;
  HostRows buffer;
  ZeroPacker zeros(matrix.shape[0]);
  RETURN_IF_ERROR(model.Stream(tensor, [&](std::string_view bytes) {
    const Tensor values{const_cast<std::byte*>(reinterpret_cast<const std::byte*>(bytes.data())),
                        matrix.dtype, std::ssize(bytes) / row_bytes, columns};
    const QuantizedRows rows = buffer.Make(format, values.rows, columns);
    quantize(values, rows);
    RETURN_IF_ERROR(sink(kCodes, CodeBytes(rows)));
    if (format.has_zeros) RETURN_IF_ERROR(sink(kZeros, zeros.Add(rows)));
    return sink(kScales, ScaleBytes(rows, ScaleDType(matrix)));
  }));
  if (!format.is_integer()) return absl::OkStatus();
  return sink(kShape, LittleEndian(matrix.shape[0], 8) + LittleEndian(columns, 8));
}

}  // namespace chorus::convert
