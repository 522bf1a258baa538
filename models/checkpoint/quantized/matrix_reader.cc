#include "models/checkpoint/quantized/matrix_reader.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/dtype.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kBandWords = 1 << 21;
constexpr int64_t kZerosAtOnce = 1 << 20;
constexpr int64_t kTileWords = 16;  // a cache line

// Where in an AWQ word each of its 8 rows lies.
constexpr std::array kAwqPlaces = {0, 4, 1, 5, 2, 6, 3, 7};

template <typename T>
absl::StatusOr<std::vector<T>> ReadBlockOf(const TensorFiles& files, std::string_view tensor,
                                           Range rows, Range columns) {
  const int64_t bytes = ValueBytes(files.DescribeRaw(tensor).dtype_name);
  std::vector<T> values(rows.size() * columns.size() * bytes / sizeof(T));
  RETURN_IF_ERROR(files.Read(tensor, rows, columns, std::as_writable_bytes(std::span(values))));
  return values;
}

// Consecutive values, whatever the tensor's shape.
template <typename T>
absl::StatusOr<std::vector<T>> ReadRunOf(const TensorFiles& files, std::string_view tensor,
                                         Range run) {
  const RawTensor raw = files.DescribeRaw(tensor);
  const int64_t width = raw.shape.size() > 1 ? raw.shape.back() : 1;
  ASSIGN_OR_RETURN(
      std::vector<T> values,
      ReadBlockOf<T>(files, tensor, {run.begin / width, CeilDiv(run.end, width)}, {0, width}));
  values.erase(values.begin(),
               values.begin() + run.begin % width * ValueBytes(raw.dtype_name) / sizeof(T));
  return values;
}

// Makes nibble j of word i into nibble i of word j.
void TransposeNibbles(std::array<uint32_t, 8>& words) {
  const auto exchange = [&](int distance, uint32_t low) {
    for (int i = 0; i < 8; ++i) {
      if ((i & distance) != 0) continue;
      const uint32_t difference = ((words[i] >> (4 * distance)) ^ words[i + distance]) & low;
      words[i] ^= difference << (4 * distance);
      words[i + distance] ^= difference;
    }
  };
  exchange(4, 0x0000FFFF);
  exchange(2, 0x00FF00FF);
  exchange(1, 0x0F0F0F0F);
}

// The group of each column. Empty if the groups are plain runs that kernels can take.
absl::StatusOr<std::vector<uint16_t>> ReadGroupMap(const TensorFiles& files,
                                                   const StoredMatrix& matrix) {
  const std::string& tensor = matrix.names.group_index;
  const int64_t size = matrix.groups == 1 ? matrix.columns : matrix.scheme.group_size;
  const bool regular = matrix.groups == 1 || size % kGroupUnit == 0;
  if (tensor.empty() && regular) return std::vector<uint16_t>();
  std::vector<int32_t> index;
  if (!tensor.empty()) {
    ASSIGN_OR_RETURN(index, ReadRunOf<int32_t>(files, tensor, {0, matrix.columns}));
  }
  // compressed-tensors leaves -1 throughout where it has not reordered.
  if (std::ranges::count(index, -1) == matrix.columns) index.clear();
  std::vector<uint16_t> map(matrix.columns);
  bool in_order = true;
  for (int64_t column = 0; column < matrix.columns; ++column) {
    const int64_t group = index.empty() ? column / size : index[column];
    if (group < 0 || group >= matrix.groups) {
      return Invalid(WhereIs(files, tensor), " puts column ", column, " in group ", group,
                     ", and there are ", matrix.groups);
    }
    in_order = in_order && group == column / size;
    map[column] = static_cast<uint16_t>(group);
  }
  if (in_order && regular) return std::vector<uint16_t>();
  if (matrix.groups > UINT16_MAX) {
    return Unsupported(WhereIs(files, matrix.names.scales), " has ", matrix.groups,
                       " irregular groups in a row, and chorus takes ", UINT16_MAX);
  }
  return map;
}

// Reads the planes of some rows.
class PlaneReader {
 public:
  PlaneReader(const TensorFiles& files, const StoredMatrix& matrix, Range rows)
      : files_(files), matrix_(matrix), rows_(rows), bits_(BitsOf(matrix.scheme.code)) {}

  absl::Status ReadCodes(const QuantizedRows& target, WordBand& band) const {
    if (matrix_.codes == StoredMatrix::Codes::kAwq) {
      RETURN_IF_ERROR(ReadAwqCodes(target, band));
    } else if (matrix_.codes == StoredMatrix::Codes::kGptq) {
      RETURN_IF_ERROR(ReadGptqCodes(target, band));
    } else {
      RETURN_IF_ERROR(ReadRowCodes(target));
    }
    // The rest of a row's last word may hold anything.
    const int64_t end = RoundUp(matrix_.columns, matrix_.per_word());
    for (int64_t row = 0; row < target.rows; ++row) {
      for (int64_t column = matrix_.columns; column < end; ++column) target.SetCode(row, column, 0);
    }
    return absl::OkStatus();
  }

  absl::Status ReadScales(const QuantizedRows& target) const {
    const ScaleType type = matrix_.scheme.scale;
    const int64_t size = SizeOf(type);
    const int64_t pitch = matrix_.groups * size;
    std::vector<std::byte> of_rows(target.format.groups > 0 ? 0 : target.rows * size);
    std::byte* scales = target.format.groups > 0 ? target.group_scales : of_rows.data();
    if (matrix_.transposed()) {
      ASSIGN_OR_RETURN(const auto stored, ReadBlockOf<std::byte>(files_, matrix_.names.scales,
                                                                 {0, matrix_.groups}, rows_));
      for (int64_t row = 0; row < target.rows; ++row) {
        for (int64_t group = 0; group < matrix_.groups; ++group) {
          std::copy_n(&stored[(group * target.rows + row) * size], size,
                      scales + row * pitch + group * size);
        }
      }
    } else {
      RETURN_IF_ERROR(RepeatForEachRow(matrix_.names.scales, pitch, scales));
    }
    for (int64_t row = 0; row < target.rows; ++row)
      target.row_scales[row] = of_rows.empty() ? 1 : ScaleValue(type, scales, row);
    return ApplyGlobalScales(target);
  }

  // Into [rows, groups].
  absl::Status ReadZeros(uint8_t* zeros) const {
    if (matrix_.zeros == StoredMatrix::Zeros::kByGroup) return ReadZerosByGroup(zeros);
    if (matrix_.zeros == StoredMatrix::Zeros::kByRow) return ReadZerosByRow(zeros);
    RETURN_IF_ERROR(
        RepeatForEachRow(matrix_.names.zeros, matrix_.groups, reinterpret_cast<std::byte*>(zeros)));
    return DropSigns(matrix_.names.zeros, std::span(zeros, rows_.size() * matrix_.groups));
  }

 private:
  uint8_t Field(uint32_t word, int64_t place) const {
    return static_cast<uint8_t>(word >> (place * bits_) & ((1U << bits_) - 1));
  }

  absl::Status DropSigns(std::string_view tensor, std::span<uint8_t> values) const {
    const int half = 1 << (bits_ - 1);
    uint8_t seen = 0;
    for (uint8_t& value : values) {
      value = static_cast<uint8_t>(value + half);
      seen |= value;
    }
    if (seen < 2 * half) return absl::OkStatus();
    return Invalid(WhereIs(files_, tensor), " has a value that needs more than ", bits_, " bits");
  }

  absl::Status ReadRowCodes(const QuantizedRows& target) const {
    const std::string& tensor = matrix_.names.codes;
    const RawTensor raw = files_.DescribeRaw(tensor);
    const Range stored_columns = {0, raw.shape.back()};
    const int64_t stored_pitch = matrix_.blocks * raw.shape.back() * ValueBytes(raw.dtype_name);
    const bool has_signs = matrix_.codes == StoredMatrix::Codes::kSignedBytes;
    const bool to_nibbles = has_signs && bits_ == 4;
    const bool in_place = !to_nibbles && stored_pitch == target.code_pitch();
    std::vector<uint8_t> buffer(in_place ? 0 : target.rows * stored_pitch);
    const std::span stored(in_place ? target.codes : buffer.data(), target.rows * stored_pitch);
    RETURN_IF_ERROR(files_.Read(tensor, rows_ * matrix_.blocks, stored_columns,
                                std::as_writable_bytes(stored)));
    if (has_signs) RETURN_IF_ERROR(DropSigns(tensor, stored));
    for (int64_t row = 0; !in_place && row < target.rows; ++row) {
      const uint8_t* from = &stored[row * stored_pitch];
      uint8_t* to = target.codes + row * target.code_pitch();
      if (!to_nibbles) {
        std::copy_n(from, stored_pitch, to);
        continue;
      }
      for (int64_t i = 0; i < stored_pitch / 2; ++i) to[i] = from[2 * i] | from[2 * i + 1] << 4;
      if (stored_pitch % 2 != 0) to[stored_pitch / 2] = from[stored_pitch - 1];
    }
    return absl::OkStatus();
  }

  absl::Status Cover(Range columns, WordBand& band) const {
    const std::string& tensor = matrix_.names.codes;
    if (band.tensor == tensor && band.columns.begin <= columns.begin &&
        columns.end <= band.columns.end) {
      return absl::OkStatus();
    }
    const std::vector<int64_t> shape = files_.DescribeRaw(tensor).shape;
    const int64_t width = std::min(shape[1], std::max(columns.size(), kBandWords / shape[0]));
    band.tensor.clear();
    // Whole stored rows take one call for all.
    band.columns = width == shape[1]
                       ? Range{0, width}
                       : Range{columns.begin, std::min(columns.begin + width, shape[1])};
    band.words.resize(shape[0] * band.columns.size());
    RETURN_IF_ERROR(files_.Read(tensor, {0, shape[0]}, band.columns,
                                std::as_writable_bytes(std::span(band.words))));
    band.tensor = tensor;
    return absl::OkStatus();
  }

  absl::Status ReadGptqCodes(const QuantizedRows& target, WordBand& band) const {
    RETURN_IF_ERROR(Cover(rows_, band));
    const int64_t words = CeilDiv(matrix_.columns, matrix_.per_word());
    const int64_t width = band.columns.size();
    const int64_t pitch = target.code_pitch();
    const uint32_t* first = &band.words[rows_.begin - band.columns.begin];
    for (int64_t tile = 0; tile < words; tile += kTileWords) {
      const int64_t end = std::min(words, tile + kTileWords);
      for (int64_t row = 0; row < target.rows; ++row) {
        uint8_t* codes = target.codes + row * pitch;
        for (int64_t word = tile; word < end; ++word)
          std::memcpy(codes + 4 * word, first + word * width + row, 4);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadAwqCodes(const QuantizedRows& target, WordBand& band) const {
    const Range octets = {rows_.begin / 8, CeilDiv(rows_.end, 8)};
    RETURN_IF_ERROR(Cover(octets, band));
    const int64_t columns = matrix_.columns;
    const int64_t words = CeilDiv(columns, 8);
    const int64_t width = band.columns.size();
    const int64_t pitch = target.code_pitch();
    for (int64_t tile = 0; tile < words; tile += kTileWords) {
      const int64_t count = std::min(words - tile, kTileWords);
      for (int64_t octet = octets.begin; octet < octets.end; ++octet) {
        const uint32_t* first = &band.words[octet - band.columns.begin];
        std::array<std::array<uint32_t, kTileWords>, 8> lines;
        for (int64_t word = 0; word < count; ++word) {
          std::array<uint32_t, 8> square;
          for (int i = 0; i < 8; ++i)
            square[i] = first[std::min(8 * (tile + word) + i, columns - 1) * width];
          TransposeNibbles(square);
          for (int i = 0; i < 8; ++i) lines[i][word] = square[kAwqPlaces[i]];
        }
        for (int i = 0; i < 8; ++i) {
          const int64_t row = 8 * octet + i;
          if (!rows_.contains(row)) continue;
          std::memcpy(target.codes + (row - rows_.begin) * pitch + 4 * tile, lines[i].data(),
                      4 * count);
        }
      }
    }
    return absl::OkStatus();
  }

  // Of a tensor that is laid out as the scales are, with `pitch` bytes for each block of rows.
  absl::Status RepeatForEachRow(std::string_view tensor, int64_t pitch, std::byte* target) const {
    const Range blocks = {matrix_.ScaleRowOf(rows_.begin), matrix_.ScaleRowOf(rows_.end - 1) + 1};
    ASSIGN_OR_RETURN(const auto stored,
                     ReadRunOf<std::byte>(files_, tensor, blocks * matrix_.groups));
    for (int64_t row = rows_.begin; row < rows_.end; ++row, target += pitch)
      std::copy_n(&stored[(matrix_.ScaleRowOf(row) - blocks.begin) * pitch], pitch, target);
    return absl::OkStatus();
  }

  absl::Status ApplyGlobalScales(const QuantizedRows& target) const {
    const std::string& tensor = matrix_.names.global_scale;
    if (tensor.empty()) return absl::OkStatus();
    const Range matrices = {rows_.begin / matrix_.rows, CeilDiv(rows_.end, matrix_.rows)};
    ASSIGN_OR_RETURN(const StoredTensor described, files_.Describe(tensor));
    ASSIGN_OR_RETURN(const auto stored, ReadRunOf<std::byte>(files_, tensor, matrices));
    std::vector<float> scales(matrices.size());
    ConvertValues(stored.data(), described.dtype, scales.data(), DType::kF32, scales.size());
    const bool divides = matrix_.scheme.global == QuantizationScheme::Global::kDivides;
    for (int64_t row = 0; row < target.rows; ++row) {
      const float global = scales[(rows_.begin + row) / matrix_.rows - matrices.begin];
      float& scale = target.row_scales[row];
      scale = divides ? scale / global : scale * global;
    }
    return absl::OkStatus();
  }

  absl::Status ReadZerosByRow(uint8_t* zeros) const {
    const int64_t per_word = matrix_.per_word();
    const int64_t groups = matrix_.groups;
    const auto line_of = [&](int64_t row) {
      return row / matrix_.rows * CeilDiv(matrix_.rows, per_word) + row % matrix_.rows / per_word;
    };
    const Range lines = {line_of(rows_.begin), line_of(rows_.end - 1) + 1};
    ASSIGN_OR_RETURN(const auto words,
                     ReadBlockOf<uint32_t>(files_, matrix_.names.zeros, lines, {0, groups}));
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      const uint32_t* line = &words[(line_of(row) - lines.begin) * groups];
      const int64_t place = row % matrix_.rows % per_word;
      for (int64_t group = 0; group < groups; ++group) *zeros++ = Field(line[group], place);
    }
    return absl::OkStatus();
  }

  absl::Status ReadZerosByGroup(uint8_t* zeros) const {
    const int64_t per_word = matrix_.per_word();
    const Range across = {rows_.begin / per_word, CeilDiv(rows_.end, per_word)};
    ASSIGN_OR_RETURN(const auto words, ReadBlockOf<uint32_t>(files_, matrix_.names.zeros,
                                                             {0, matrix_.groups}, across));
    // The ones were taken from whole words, so a zero of 0 has borrowed from its neighbour.
    const uint32_t ones = !matrix_.zeros_less_one ? 0 : bits_ == 4 ? 0x11111111 : 0x01010101;
    const bool awq = matrix_.codes == StoredMatrix::Codes::kAwq;
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      const uint32_t* first = &words[row / per_word - across.begin];
      const int64_t place = awq ? kAwqPlaces[row % per_word] : row % per_word;
      for (int64_t group = 0; group < matrix_.groups; ++group)
        *zeros++ = Field(first[group * across.size()] + ones, place);
    }
    return absl::OkStatus();
  }

  const TensorFiles& files_;
  const StoredMatrix& matrix_;
  Range rows_;
  int bits_;
};

absl::StatusOr<bool> HasUnusualZeros(const TensorFiles& files, const StoredMatrix& matrix) {
  if (matrix.zeros == StoredMatrix::Zeros::kNone) return false;
  const int usual = WeightFormat{matrix.scheme.code}.usual_zero();
  const int64_t all_rows = matrix.matrices * matrix.rows;
  const int64_t step = CeilDiv(kZerosAtOnce, matrix.groups);
  std::vector<uint8_t> zeros;
  for (int64_t first = 0; first < all_rows; first += step) {
    const Range rows = {first, std::min(first + step, all_rows)};
    zeros.resize(rows.size() * matrix.groups);
    RETURN_IF_ERROR(PlaneReader(files, matrix, rows).ReadZeros(zeros.data()));
    if (std::ranges::count(zeros, usual) != std::ssize(zeros)) return true;
  }
  return false;
}

}  // namespace

absl::Status SettleFormat(const TensorFiles& files, StoredMatrix& matrix) {
  QuantizationScheme& scheme = matrix.scheme;
  if (!scheme.asymmetric) {
    ASSIGN_OR_RETURN(scheme.asymmetric, HasUnusualZeros(files, matrix));
  }
  ASSIGN_OR_RETURN(const std::vector<uint16_t> map, ReadGroupMap(files, matrix));
  scheme.reordered = !map.empty();
  matrix.tensor.format = scheme.FormatFor(matrix.columns);
  // FNV-1a, which unlike absl::Hash is the same on every rank.
  uint64_t& digest = matrix.tensor.group_map_digest;
  digest = map.empty() ? 0 : 0xCBF29CE484222325;
  for (const uint16_t group : map) digest = (digest ^ group) * 0x100000001B3;
  return absl::OkStatus();
}

absl::Status ReadMatrixRows(const TensorFiles& files, const StoredMatrix& matrix, Range rows,
                            const QuantizedRows& target, WordBand& band) {
  if (target.format.is_mapped()) {
    ASSIGN_OR_RETURN(const std::vector<uint16_t> map, ReadGroupMap(files, matrix));
    std::ranges::copy(map, target.group_map);
  }
  if (rows.size() <= 0) return absl::OkStatus();
  const PlaneReader reader(files, matrix, rows);
  RETURN_IF_ERROR(reader.ReadCodes(target, band));
  RETURN_IF_ERROR(reader.ReadScales(target));
  return target.format.has_zeros ? reader.ReadZeros(target.zeros) : absl::OkStatus();
}

}  // namespace chorus
