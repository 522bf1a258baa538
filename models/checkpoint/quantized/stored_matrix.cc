#include "models/checkpoint/quantized/stored_matrix.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "util/status.h"

namespace chorus {
namespace {

using Shape = std::vector<int64_t>;
using Packing = QuantizationConfig::Packing;

// Far above any model's, and low enough that no product of sizes overflows.
constexpr int64_t kMostRows = int64_t{1} << 31;
constexpr int64_t kMostColumns = int64_t{1} << 24;

std::string Show(const Shape& shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

std::optional<ScaleType> ScaleTypeOf(std::string_view dtype_name) {
  if (dtype_name == "F32") return ScaleType::kF32;
  if (dtype_name == "BF16") return ScaleType::kBF16;
  if (dtype_name == "F16") return ScaleType::kF16;
  if (dtype_name == "F8_E4M3") return ScaleType::kE4M3;
  if (dtype_name == "F8_E8M0") return ScaleType::kE8M0;
  return std::nullopt;
}

// Tries one scheme on a matrix's tensors.
class SchemeFitter {
 public:
  SchemeFitter(const TensorFiles& files, const QuantizationConfig& config, std::string_view name,
               const MatrixNames& names, const QuantizationScheme& scheme)
      : files_(files),
        packing_(config.packing),
        by_row_(config.packs_rows()),
        name_(name),
        codes_(files.DescribeRaw(names.codes)),
        matrix_{.names = names, .scheme = scheme} {}

  absl::StatusOr<StoredMatrix> Fit() && {
    if (packing_ == Packing::kBlocks) RETURN_IF_ERROR(JoinBlocks());
    RETURN_IF_ERROR(CheckIsMatrix());
    RETURN_IF_ERROR(by_row_ ? FitRows() : FitTransposed());
    if (matrix_.columns > kMostColumns) return Fault(names().codes, " has too many columns");
    const int group_size = matrix_.scheme.group_size;
    matrix_.groups = group_size == 0 ? 1 : CeilDiv(matrix_.columns, group_size);
    RETURN_IF_ERROR(FitScales());
    RETURN_IF_ERROR(FitGlobalScale());
    RETURN_IF_ERROR(FitZeros());
    RETURN_IF_ERROR(FitGroupIndex());
    matrix_.tensor = {.file = codes_.file, .shape = Stacked({matrix_.rows, matrix_.columns})};
    if (names().codes != name_) absl::StrAppend(&matrix_.tensor.file, " (", names().codes, ")");
    return std::move(matrix_);
  }

 private:
  MatrixNames& names() { return matrix_.names; }

  template <typename... Pieces>
  absl::Status Fault(std::string_view tensor, const Pieces&... pieces) const {
    return Invalid(WhereIs(files_, tensor), pieces...);
  }

  absl::Status Lacks(std::string_view what) const {
    return Fault(matrix_.names.codes, " is ", codes_.dtype_name, ", and has no ", what);
  }

  Shape Stacked(const Shape& of_one_matrix) const {
    Shape shape(codes_.shape.begin(), codes_.shape.end() - 2);
    for (const int64_t size : of_one_matrix) shape.push_back(size);
    return shape;
  }

  absl::Status CheckType(std::string_view tensor, std::string_view expected) const {
    const std::string stored = files_.DescribeRaw(tensor).dtype_name;
    if (stored == expected) return absl::OkStatus();
    return Fault(tensor, " is ", stored, ", and config.json calls for ", expected);
  }

  // Returns which of the shapes it has.
  absl::StatusOr<size_t> MatchShape(std::string_view tensor, const std::vector<Shape>& expected,
                                    size_t listed = SIZE_MAX) const {
    const Shape stored = files_.DescribeRaw(tensor).shape;
    std::vector<std::string> shown;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (Stacked(expected[i]) == stored) return i;
      if (i < listed) shown.push_back(Show(Stacked(expected[i])));
    }
    return Fault(tensor, " has shape ", Show(stored), ", and config.json calls for ",
                 absl::StrJoin(shown, " or "));
  }

  // Takes [..., groups, bytes of a group] for whole rows of bytes.
  absl::Status JoinBlocks() {
    Shape& shape = codes_.shape;
    const int64_t bytes = matrix_.scheme.group_size * BitsOf(matrix_.scheme.code) / 8;
    if (shape.size() < 3 || shape.back() != bytes || shape.end()[-2] > kMostColumns) {
      return Fault(names().codes, " has shape ", Show(shape), ", which is not rows of blocks of ",
                   bytes, " bytes");
    }
    shape.pop_back();
    matrix_.blocks = shape.back();
    shape.back() *= bytes;
    return absl::OkStatus();
  }

  absl::Status CheckIsMatrix() {
    const Shape& shape = codes_.shape;
    if (shape.size() < 2 || std::ranges::count(shape, 0) > 0 || (!by_row_ && shape.size() > 2)) {
      return Fault(names().codes, " is ", codes_.dtype_name, ", and is no matrix");
    }
    if (shape.back() > kMostColumns ||
        std::accumulate(shape.begin(), shape.end() - 1, 1.0, std::multiplies()) > kMostRows) {
      return Fault(names().codes, " is too large");
    }
    matrix_.matrices =
        std::accumulate(shape.begin(), shape.end() - 2, int64_t{1}, std::multiplies());
    return absl::OkStatus();
  }

  absl::Status FitRows() {
    matrix_.rows = codes_.shape.end()[-2];
    matrix_.columns = codes_.shape.back();
    const CodeType code = matrix_.scheme.code;
    if (code == CodeType::kFp8) return CheckType(names().codes, "F8_E4M3");
    if (code == CodeType::kFp4) {
      matrix_.columns *= 2;
      return codes_.dtype_name == "I8" ? absl::OkStatus() : CheckType(names().codes, "U8");
    }
    if (names().codes == name_) {
      matrix_.codes = StoredMatrix::Codes::kSignedBytes;
      return CheckType(names().codes, "I8");
    }
    RETURN_IF_ERROR(CheckType(names().codes, "I32"));
    return FitStoredShape();
  }

  // Only that tensor says how much of a row's last word is used.
  absl::Status FitStoredShape() {
    if (names().shape.empty()) return Lacks(absl::StrCat(name_, "_shape"));
    const RawTensor raw = files_.DescribeRaw(names().shape);
    const int64_t axes = std::ssize(codes_.shape);
    if (raw.dtype_name != "I32") RETURN_IF_ERROR(CheckType(names().shape, "I64"));
    if (raw.shape != Shape{axes}) return Fault(names().shape, " is not ", axes, " sizes");
    Shape shape(axes);
    std::vector<int32_t> narrow(axes);
    const bool wide = raw.dtype_name == "I64";
    RETURN_IF_ERROR(files_.Read(names().shape, {0, axes}, {0, 1},
                                wide ? std::as_writable_bytes(std::span(shape))
                                     : std::as_writable_bytes(std::span(narrow))));
    if (!wide) std::ranges::copy(narrow, shape.begin());
    matrix_.columns = std::clamp<int64_t>(shape.back(), 0, 2 * kMostColumns);
    if (shape != Stacked({matrix_.rows, matrix_.columns}) ||
        CeilDiv(matrix_.columns, matrix_.per_word()) != codes_.shape.back()) {
      return Fault(names().codes, " has shape ", Show(codes_.shape), ", which doesn't hold the ",
                   Show(shape), " values of ", BitsOf(matrix_.scheme.code), " bits that ",
                   names().shape, " and config.json call for");
    }
    return absl::OkStatus();
  }

  absl::Status FitTransposed() {
    if (packing_ == Packing::kAwq) {
      matrix_.codes = StoredMatrix::Codes::kAwq;
      matrix_.rows = codes_.shape[1] * matrix_.per_word();
      matrix_.columns = codes_.shape[0];
    } else {
      matrix_.codes = StoredMatrix::Codes::kGptq;
      matrix_.zeros_less_one = packing_ == Packing::kGptqV1;
      matrix_.rows = codes_.shape[1];
      matrix_.columns = codes_.shape[0] * matrix_.per_word();
      // The index is all that tells of a last word that isn't full.
      const Shape index =
          names().group_index.empty() ? Shape() : files_.DescribeRaw(names().group_index).shape;
      if (index.size() == 1 && CeilDiv(index[0], matrix_.per_word()) == codes_.shape[0])
        matrix_.columns = index[0];
    }
    return CheckType(names().codes, "I32");
  }

  absl::Status FitScales() {
    if (names().scales.empty()) {
      if (packing_ == Packing::kBlocks) return Lacks(absl::StrCat(name_, "_scales"));
      return Lacks(matrix_.transposed() ? "scales"
                                        : absl::StrCat(name_, "_scale_inv or ", name_, "_scale"));
    }
    QuantizationScheme& scheme = matrix_.scheme;
    const std::string dtype_name = files_.DescribeRaw(names().scales).dtype_name;
    if (dtype_name != "U8" || scheme.scale != ScaleType::kE8M0) {
      const std::optional<ScaleType> type = ScaleTypeOf(dtype_name);
      if (!type) return Fault(names().scales, " is ", dtype_name, ", which is no type of scales");
      scheme.scale = *type;
    }
    const int64_t rows = matrix_.rows;
    const int64_t groups = matrix_.groups;
    if (matrix_.transposed()) return MatchShape(names().scales, {{groups, rows}}).status();
    if (scheme.group_size > 0) {
      const int64_t blocks = CeilDiv(rows, scheme.block_rows);
      // ModelOpt adds axes of size 1, or drops all such.
      Shape squeezed = {blocks, groups};
      std::erase(squeezed, 1);
      return MatchShape(names().scales, {{blocks, groups}, {blocks, 1, groups, 1}, squeezed}, 1)
          .status();
    }
    ASSIGN_OR_RETURN(const size_t form,
                     MatchShape(names().scales, {{rows, 1}, {rows}, {1, 1}, {1}, {}}));
    if (form >= 2) scheme.block_rows = static_cast<int>(std::min<int64_t>(rows, INT32_MAX));
    return absl::OkStatus();
  }

  absl::Status FitGlobalScale() {
    using Global = QuantizationScheme::Global;
    const std::string& stored = names().global_scale;
    const Global global = matrix_.scheme.global;
    if (global == Global::kNone)
      return stored.empty() ? absl::OkStatus() : Fault(stored, " has no place in its scheme");
    const std::string expected =
        absl::StrCat(name_, global == Global::kDivides ? "_global_scale" : "_scale_2");
    if (stored != expected) return Lacks(expected);
    RETURN_IF_ERROR(files_.Describe(stored).status());
    return MatchShape(stored, {{1}, {}, {1, 1}}, 1).status();
  }

  absl::Status FitZeros() {
    const bool needed = matrix_.scheme.asymmetric;
    if (names().zeros.empty()) {
      if (!needed) return absl::OkStatus();
      return Lacks(matrix_.transposed() ? "qzeros" : absl::StrCat(name_, "_zero_point"));
    }
    const RawTensor zeros = files_.DescribeRaw(names().zeros);
    const int64_t words = CeilDiv(matrix_.rows, matrix_.per_word());
    if (matrix_.transposed()) {
      matrix_.zeros = StoredMatrix::Zeros::kByGroup;
      RETURN_IF_ERROR(CheckType(names().zeros, "I32"));
      return MatchShape(names().zeros, {{matrix_.groups, words}}).status();
    }
    // A symmetric scheme may have stored its zeros in any type, and they mean nothing.
    const bool integer = WeightFormat{matrix_.scheme.code}.is_integer();
    if (!integer || (!needed && zeros.dtype_name != "I8" && zeros.dtype_name != "I32"))
      return absl::OkStatus();
    if (zeros.dtype_name == "I32" && matrix_.scheme.block_rows == 1) {
      matrix_.zeros = StoredMatrix::Zeros::kByRow;
      return MatchShape(names().zeros, {{words, matrix_.groups}}).status();
    }
    matrix_.zeros = StoredMatrix::Zeros::kSignedBytes;
    RETURN_IF_ERROR(CheckType(names().zeros, "I8"));
    const Shape scales = files_.DescribeRaw(names().scales).shape;
    if (zeros.shape == scales) return absl::OkStatus();
    return Fault(names().zeros, " has shape ", Show(zeros.shape), ", and its scales have ",
                 Show(scales));
  }

  absl::Status FitGroupIndex() {
    const std::string& index = names().group_index;
    if (index.empty()) {
      if (!matrix_.scheme.reordered || matrix_.groups == 1) return absl::OkStatus();
      return Lacks("g_idx, though config.json says that its groups are reordered");
    }
    if (matrix_.matrices > 1) return Fault(index, " reorders the groups of stacked matrices");
    RETURN_IF_ERROR(CheckType(index, "I32"));
    return MatchShape(index, {{matrix_.columns}}).status();
  }

  const TensorFiles& files_;
  Packing packing_;
  bool by_row_;
  std::string_view name_;
  RawTensor codes_;
  StoredMatrix matrix_;
};

}  // namespace

std::string WhereIs(const TensorFiles& files, std::string_view tensor) {
  return absl::StrCat(files.DescribeRaw(tensor).file, ": tensor ", tensor);
}

std::optional<MatrixNames> FindMatrixNames(const TensorFiles& files,
                                           const QuantizationConfig& config,
                                           std::string_view name) {
  std::string_view stem = name;
  const auto first_of = [&](std::initializer_list<std::string_view> endings) {
    for (const std::string_view ending : endings) {
      if (std::string tensor = absl::StrCat(stem, ending); files.Has(tensor)) return tensor;
    }
    return std::string();
  };
  if (config.packing == Packing::kBlocks) {
    if (first_of({"_blocks"}).empty()) return std::nullopt;
    return MatrixNames{.codes = first_of({"_blocks"}), .scales = first_of({"_scales"})};
  }
  if (!config.packs_rows()) {
    if (!absl::ConsumeSuffix(&stem, ".weight") || first_of({".qweight"}).empty())
      return std::nullopt;
    return MatrixNames{.codes = first_of({".qweight"}),
                       .scales = first_of({".scales"}),
                       .zeros = first_of({".qzeros"}),
                       .group_index = first_of({".g_idx"})};
  }
  std::string codes = first_of({"_packed", ""});
  if (codes.empty()) return std::nullopt;
  if (codes == name) {
    const std::string type = files.DescribeRaw(name).dtype_name;
    if (type != "F8_E4M3" && type != "I8" && type != "U8") return std::nullopt;
  }
  // Either tensor of scales multiplies the codes, whatever the first one's name suggests.
  std::string scales = first_of({"_scale_inv", "_scale"});
  if (scales.empty() && name.ends_with(".weight")) {  // DeepSeek-V4's name
    scales = absl::StrCat(absl::StripSuffix(name, "weight"), "scale");
    if (!files.Has(scales)) scales.clear();
  }
  return MatrixNames{.codes = std::move(codes),
                     .scales = std::move(scales),
                     .zeros = first_of({"_zero_point"}),
                     .group_index = first_of({"_g_idx"}),
                     .shape = first_of({"_shape"}),
                     .global_scale = first_of({"_global_scale", "_scale_2"})};
}

absl::StatusOr<StoredMatrix> FitMatrix(const TensorFiles& files, const QuantizationConfig& config,
                                       std::string_view name, const MatrixNames& names) {
  const std::string where = WhereIs(files, names.codes);
  if (names.codes != name && files.Has(name))
    return Invalid(where, " holds the same weight as ", name);
  const std::string_view module = absl::StripSuffix(name, ".weight");
  if (const std::string smoothing = absl::StrCat(module, ".pre_quant_scale"); files.Has(smoothing))
    return Unsupported(WhereIs(files, smoothing), " scales the inputs, which chorus does not do");

  const auto fit = [&](const QuantizationScheme& scheme) {
    return SchemeFitter(files, config, name, names, scheme).Fit();
  };
  ASSIGN_OR_RETURN(const std::optional<int> rule, config.rules.Find(module));
  const int named = rule.value_or(QuantizationConfig::kNotQuantized);
  if (named != QuantizationConfig::kNotQuantized) return fit(config.schemes[named]);
  if (config.schemes.empty()) return Invalid(where, " is quantised, and config.json has no scheme");
  // A config may spell a module otherwise than its files do, so the tensors decide.
  const int likeliest = std::max(config.of_projections, 0);
  absl::StatusOr<StoredMatrix> matrix = fit(config.schemes[likeliest]);
  for (int other = 0; !matrix.ok() && other < std::ssize(config.schemes); ++other) {
    if (other == likeliest) continue;
    if (absl::StatusOr<StoredMatrix> tried = fit(config.schemes[other]); tried.ok()) return tried;
  }
  return matrix;
}

}  // namespace chorus
