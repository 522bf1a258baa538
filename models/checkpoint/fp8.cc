#include "models/checkpoint/fp8.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "absl/strings/str_join.h"
#include "util/status.h"

namespace chorus {
namespace {

using Shape = std::vector<int64_t>;

// Both multiply the stored values, whatever the first one's name suggests.
constexpr std::array<std::string_view, 2> kScaleSuffixes = {"_scale_inv", "_scale"};
constexpr std::array<std::string_view, 9> kOtherScales = {
    "activation_scale", ".input_scale", ".input_scale_ub", ".output_scale", ".prob_scale",
    ".q_scale",         ".k_scale",     ".v_scale",        ".kv_scale"};

// A sign, four bits of exponent with a bias of 7, and three of fraction. There is no infinity.
constexpr std::array<float, 256> kE4m3Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3;
    const int steps = exponent == 0 ? code : (8 + (code & 7)) << (exponent - 1);
    values[code] = static_cast<float>(steps) / 512;
    values[code + 128] = -values[code];
  }
  values[127] = values[255] = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

std::string Show(const Shape& shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

// How the scales lie over a matrix, or over each of a stack of them.
struct ScaleGrid {
  std::string tensor;
  int64_t matrix_rows = 0;
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  int64_t width = 1;  // in blocks

  int64_t RowOf(int64_t row) const {
    return row / matrix_rows * CeilDiv(matrix_rows, block_rows) + row % matrix_rows / block_rows;
  }
};

class Fp8View final : public Checkpoint {
 public:
  Fp8View(std::unique_ptr<TensorFiles> files, Fp8Format format)
      : files_(std::move(files)), format_(std::move(format)) {}

  std::vector<std::string> Names() const override {
    std::vector<std::string> names = files_->Names();
    std::erase_if(names, [&](std::string_view name) { return IsScale(name); });
    return names;
  }

  bool Has(std::string_view name) const override { return files_->Has(name); }

  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    if (!IsFp8(name)) return files_->Describe(name);
    RETURN_IF_ERROR(FindScales(name).status());
    RawTensor raw = files_->DescribeRaw(name);
    return StoredTensor{std::move(raw.file), DType::kF32, std::move(raw.shape), /*widened=*/true};
  }

  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    if (!IsFp8(name)) return files_->Read(name, rows, columns, values);
    if (rows.size() <= 0 || columns.size() <= 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const ScaleGrid grid, FindScales(name));
    const Range scale_rows = {grid.RowOf(rows.begin), grid.RowOf(rows.end - 1) + 1};
    ASSIGN_OR_RETURN(const std::vector<float> scales, ReadScales(grid, scale_rows));
    std::vector<uint8_t> codes(rows.size() * columns.size());
    RETURN_IF_ERROR(files_->Read(name, rows, columns, std::as_writable_bytes(std::span(codes))));

    const uint8_t* code = codes.data();
    auto* value = reinterpret_cast<float*>(values.data());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* row_scales = &scales[(grid.RowOf(row) - scale_rows.begin) * grid.width];
      int64_t column = columns.begin;
      for (int64_t block = column / grid.block_columns; column < columns.end; ++block) {
        const float scale = row_scales[block];
        const int64_t end = std::min(columns.end, (block + 1) * grid.block_columns);
        for (; column < end; ++column) *value++ = kE4m3Values[*code++] * scale;
      }
    }
    return absl::OkStatus();
  }

 private:
  bool IsFp8(std::string_view name) const {
    return files_->Has(name) && files_->DescribeRaw(name).dtype_name == "F8_E4M3";
  }

  bool IsScale(std::string_view name) const {
    const auto ends_name = [&](std::string_view suffix) { return name.ends_with(suffix); };
    const auto follows_matrix = [&](std::string_view suffix) {
      return ends_name(suffix) && IsFp8(name.substr(0, name.size() - suffix.size()));
    };
    return std::ranges::any_of(kOtherScales, ends_name) ||
           std::ranges::any_of(kScaleSuffixes, follows_matrix);
  }

  absl::StatusOr<ScaleGrid> FindScales(std::string_view name) const {
    const RawTensor weight = files_->DescribeRaw(name);
    const std::string where = absl::StrCat(weight.file, ": tensor ", name);
    if (weight.shape.size() < 2 || std::ranges::count(weight.shape, 0) > 0) {
      return Invalid(where, " is F8_E4M3, and is no matrix");
    }
    for (const std::string_view suffix : kScaleSuffixes) {
      const std::string tensor = absl::StrCat(name, suffix);
      if (files_->Has(tensor)) return FitScales(tensor, weight.shape);
    }
    return Invalid(where, " is F8_E4M3, and has no ", name, "_scale_inv or ", name, "_scale");
  }

  absl::StatusOr<ScaleGrid> FitScales(const std::string& tensor, const Shape& weight) const {
    const RawTensor scales = files_->DescribeRaw(tensor);
    if (scales.dtype_name != "F8_E8M0") RETURN_IF_ERROR(files_->Describe(tensor).status());
    const int64_t rows = weight.end()[-2];
    const int64_t columns = weight.back();
    std::vector<std::string> expected;
    const auto fits = [&](const Shape& of_one_matrix) {
      Shape shape(weight.begin(), weight.end() - 2);
      shape.insert(shape.end(), of_one_matrix.begin(), of_one_matrix.end());
      expected.push_back(Show(shape));
      return shape == scales.shape;
    };
    for (const Fp8Block& block : format_.blocks) {
      const int64_t width = CeilDiv(columns, block.columns);
      if (fits({CeilDiv(rows, block.rows), width})) {
        return ScaleGrid{tensor, rows, block.rows, block.columns, width};
      }
    }
    if (format_.whole_rows) {
      if (fits({rows, 1}) || fits({rows})) return ScaleGrid{tensor, rows, 1, columns};
      if (fits({1, 1}) || fits({1}) || fits({})) return ScaleGrid{tensor, rows, rows, columns};
    }
    return Invalid(scales.file, ": tensor ", tensor, " has shape ", Show(scales.shape),
                   ", and config.json calls for ",
                   expected.empty() ? "no scale" : absl::StrJoin(expected, " or "));
  }

  absl::StatusOr<std::vector<float>> ReadScales(const ScaleGrid& grid, Range rows) const {
    // Scales in one column may also be stored as a row for each matrix of a stack.
    const RawTensor raw = files_->DescribeRaw(grid.tensor);
    const int64_t stored_width = raw.shape.size() > 1 ? raw.shape.back() : 1;
    const Range wanted = rows * grid.width;
    const Range stored_rows = {wanted.begin / stored_width, CeilDiv(wanted.end, stored_width)};
    std::vector<float> scales(stored_rows.size() * stored_width);

    const bool powers_of_two = raw.dtype_name == "F8_E8M0";
    const DType dtype = powers_of_two ? DType::kF32 : files_->Describe(grid.tensor)->dtype;
    std::vector<std::byte> bytes(scales.size() * (powers_of_two ? 1 : SizeOf(dtype)));
    RETURN_IF_ERROR(files_->Read(grid.tensor, stored_rows, {0, stored_width}, bytes));
    if (powers_of_two) {
      std::ranges::transform(bytes, scales.begin(), [](std::byte exponent) {
        return std::ldexp(1.0F, std::to_integer<int>(exponent) - 127);
      });
    } else {
      ConvertValues(bytes.data(), dtype, scales.data(), DType::kF32, scales.size());
    }
    scales.erase(scales.begin(), scales.begin() + wanted.begin % stored_width);
    return scales;
  }

  std::unique_ptr<TensorFiles> files_;
  Fp8Format format_;
};

}  // namespace

std::unique_ptr<Checkpoint> WidenFp8(std::unique_ptr<TensorFiles> files, Fp8Format format) {
  return std::make_unique<Fp8View>(std::move(files), std::move(format));
}

}  // namespace chorus
