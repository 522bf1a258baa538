#include "models/checkpoint/quantized/view.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "models/checkpoint/quantized/matrix_reader.h"
#include "models/quantize/quantizer.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kWidenedAtOnce = 1 << 20;

constexpr auto kOfActivations = std::to_array<std::string_view>(
    {"activation_scale", ".input_scale", ".input_scale_ub", ".input_global_scale",
     ".input_zero_point", ".output_scale", ".output_zero_point", ".prob_scale", ".q_scale",
     ".q_zero_point", ".k_scale", ".v_scale", ".kv_scale", ".k_proj.k_bias", ".v_proj.v_bias"});

// Kernels may take FP8's NaN for a number.
void MarkRowsWithNan(const QuantizedRows& rows) {
  for (int64_t row = 0; row < rows.rows; ++row) {
    uint8_t largest = 0;
    for (const uint8_t code : std::span(rows.codes + row * rows.code_pitch(), rows.columns))
      largest = std::max<uint8_t>(largest, code & 0x7F);
    if (largest == 0x7F) rows.row_scales[row] = std::numeric_limits<float>::quiet_NaN();
  }
}

// As QuantizedRows::Value, with the work for each code and each group done once.
float* WidenColumns(const QuantizedRows& rows, Range columns, float* value) {
  const WeightFormat& format = rows.format;
  std::array<float, 256> levels{};
  for (int code = 0; code < 1 << BitsOf(format.code); ++code)
    levels[code] = CodeValue(format.code, static_cast<uint8_t>(code), 0);
  std::vector<int32_t> group_of(columns.size());
  for (int64_t i = 0; format.groups > 0 && i < columns.size(); ++i)
    group_of[i] = static_cast<int32_t>(rows.GroupOf(columns.begin + i));
  std::vector<float> scales(std::max(format.groups, 1));
  std::vector<float> zeros(scales.size(), format.is_integer() ? format.usual_zero() : 0);
  for (int64_t row = 0; row < rows.rows; ++row) {
    std::ranges::fill(scales, rows.row_scales[row]);
    for (int64_t group = 0; group < format.groups; ++group) {
      scales[group] *= ScaleValue(format.scale, rows.group_scales, row * format.groups + group);
      if (format.has_zeros) zeros[group] = rows.zeros[row * format.groups + group];
    }
    for (int64_t i = 0; i < columns.size(); ++i)
      *value++ =
          (levels[rows.Code(row, columns.begin + i)] - zeros[group_of[i]]) * scales[group_of[i]];
  }
  return value;
}

class QuantizedView final : public Checkpoint {
 public:
  QuantizedView(std::unique_ptr<TensorFiles> files,
                std::shared_ptr<const QuantizationConfig> config)
      : files_(std::move(files)), config_(std::move(config)) {}

  std::vector<std::string> Names() const override {
    std::vector<std::string> names = files_->Names();
    absl::flat_hash_set<std::string> helpers;
    for (std::string& name : names) {
      std::string matrix(absl::StripSuffix(absl::StripSuffix(name, "_packed"), "_blocks"));
      if (name.ends_with(".qweight")) matrix.erase(name.rfind('q'), 1);
      const std::optional<MatrixNames> parts = NamesOf(matrix);
      if (!parts || parts->codes != name) continue;
      helpers.insert(
          {parts->scales, parts->zeros, parts->group_index, parts->shape, parts->global_scale});
      name = std::move(matrix);
    }
    std::erase_if(names, [&](const std::string& name) {
      return helpers.contains(name) ||
             std::ranges::any_of(kOfActivations, [&](auto end) { return name.ends_with(end); });
    });
    return names;
  }

  bool Has(std::string_view name) const override { return files_->Has(name) || NamesOf(name); }

  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    ASSIGN_OR_RETURN(const StoredMatrix* matrix, Find(name));
    if (matrix == nullptr) return files_->Describe(name);
    return matrix->tensor;
  }

  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    ASSIGN_OR_RETURN(const StoredMatrix* matrix, Find(name));
    if (matrix == nullptr) return files_->Read(name, rows, columns, values);
    if (columns.size() <= 0) return absl::OkStatus();
    auto* value = reinterpret_cast<float*>(values.data());
    const int64_t step = CeilDiv(kWidenedAtOnce, matrix->columns);
    HostRows buffer;
    for (int64_t first = rows.begin; first < rows.end; first += step) {
      const Range some = {first, std::min(first + step, rows.end)};
      const QuantizedRows read = buffer.Make(matrix->tensor.format, some.size(), matrix->columns);
      RETURN_IF_ERROR(ReadRows(*matrix, some, read));
      value = WidenColumns(read, columns, value);
    }
    return absl::OkStatus();
  }

  absl::Status ReadQuantized(std::string_view name, Range rows,
                             const QuantizedRows& target) const override {
    ASSIGN_OR_RETURN(const StoredMatrix* matrix, Find(name));
    if (matrix == nullptr) return Checkpoint::ReadQuantized(name, rows, target);
    RETURN_IF_ERROR(ReadRows(*matrix, rows, target));
    if (target.format.code == CodeType::kFp8) MarkRowsWithNan(target);
    return absl::OkStatus();
  }

 private:
  std::optional<MatrixNames> NamesOf(std::string_view name) const {
    return FindMatrixNames(*files_, *config_, name);
  }

  // Null if the tensor is not quantised.
  absl::StatusOr<const StoredMatrix*> Find(std::string_view name) const {
    const std::scoped_lock lock(mutex_);
    if (const auto known = matrices_.find(name); known != matrices_.end()) return &known->second;
    const std::optional<MatrixNames> names = NamesOf(name);
    if (!names) return nullptr;
    ASSIGN_OR_RETURN(StoredMatrix matrix, FitMatrix(*files_, *config_, name, *names));
    RETURN_IF_ERROR(SettleFormat(*files_, matrix));
    return &matrices_.emplace(name, std::move(matrix)).first->second;
  }

  absl::Status ReadRows(const StoredMatrix& matrix, Range rows, const QuantizedRows& target) const {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (matrix.transposed()) lock.lock();  // no other uses the band
    return ReadMatrixRows(*files_, matrix, rows, target, band_);
  }

  std::unique_ptr<TensorFiles> files_;
  std::shared_ptr<const QuantizationConfig> config_;
  mutable std::mutex mutex_;  // guards the two below
  mutable std::map<std::string, StoredMatrix, std::less<>> matrices_;
  mutable WordBand band_;
};

}  // namespace

std::unique_ptr<Checkpoint> WithQuantizedMatrices(
    std::unique_ptr<TensorFiles> files, std::shared_ptr<const QuantizationConfig> config) {
  return std::make_unique<QuantizedView>(std::move(files), std::move(config));
}

}  // namespace chorus
