#include "models/checkpoint/weight_loader.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "models/checkpoint/random_weights.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kValuesAtOnce = 1 << 19;
constexpr int64_t kRowMultiple = 64;

template <typename T>
void Transpose(const std::byte* from, int64_t rows, int64_t columns, std::byte* to) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      reinterpret_cast<T*>(to)[column * rows + row] =
          reinterpret_cast<const T*>(from)[row * columns + column];
    }
  }
}

// Without its sign, a larger value has larger bits, and a NaN has the largest. So the search
// compares integers, in groups of a fixed size so that the compiler vectorises it.
template <typename Bits>
float LargestMagnitude(std::span<const std::byte> values, DType dtype) {
  constexpr size_t kGroup = 256;
  const auto* bits = reinterpret_cast<const Bits*>(values.data());
  const size_t count = values.size() / sizeof(Bits);
  Bits largest = 0;
  const auto take = [&](size_t index) {
    const auto magnitude = static_cast<Bits>(bits[index] & std::numeric_limits<Bits>::max());
    largest = magnitude > largest ? magnitude : largest;
  };
  size_t done = 0;
  for (; done + kGroup <= count; done += kGroup) {
    for (size_t i = 0; i < kGroup; ++i) take(done + i);
  }
  while (done < count) take(done++);
  const Bits found = largest;
  float widened = 0;
  ConvertValues(&found, dtype, &widened, DType::kF32, 1);
  return widened;
}

// The least magnitude that rounds to infinity.
float OverflowOf(DType dtype) {
  if (dtype == DType::kF32) return std::numeric_limits<float>::infinity();
  return dtype == DType::kF16 ? 65520.0F : 0x1.FFp127F;
}

}  // namespace

std::string WeightLoader::StoredName(const std::string& tensor) const {
  if (checkpoint_.Has(tensor) || !tensor.starts_with(base_prefix_)) return tensor;
  const std::string bare = tensor.substr(base_prefix_.size());
  return checkpoint_.Has(bare) ? bare : tensor;
}

absl::StatusOr<WeightLoader::Source> WeightLoader::Locate(const WeightSpec& spec,
                                                          size_t segment) const {
  const Segment& wanted = spec.segments[segment];
  std::vector<int64_t> expected = {wanted.rows};
  if (spec.convolution) expected.push_back(1);
  if (spec.columns > 0)
    expected.insert(spec.transposed ? expected.begin() : expected.end(), spec.columns);

  const std::string name = StoredName(wanted.tensor);
  ASSIGN_OR_RETURN(const StoredTensor stored, checkpoint_.Describe(name));
  std::vector<int64_t> used = stored.shape;
  if (spec.may_be_padded && !used.empty()) used[0] = std::min(used[0], wanted.rows);
  if (used != expected) {
    return Invalid(stored.file, ": tensor ", name, " has shape [",
                   absl::StrJoin(stored.shape, ", "), "], and config.json calls for [",
                   absl::StrJoin(expected, ", "), "]");
  }
  return Source{name, stored.dtype, wanted.share};
}

absl::StatusOr<Tensor> WeightLoader::ReadRows(const WeightSpec& spec, const Source& source,
                                              Range rows, DType dtype) {
  const Range columns = spec.columns == 0 ? Range{0, 1} : spec.column_share;
  const int64_t count = rows.size() * columns.size();
  values_.resize(count * SizeOf(source.dtype));
  if (spec.transposed) {
    RETURN_IF_ERROR(checkpoint_.Read(source.name, columns, rows, values_));
    spare_.resize(values_.size());
    const auto transpose = SizeOf(source.dtype) == 2 ? Transpose<uint16_t> : Transpose<uint32_t>;
    transpose(values_.data(), columns.size(), rows.size(), spare_.data());
    values_.swap(spare_);
  } else {
    RETURN_IF_ERROR(checkpoint_.Read(source.name, rows, columns, values_));
  }
  if (source.dtype != dtype) {
    spare_.resize(count * SizeOf(dtype));
    ConvertValues(values_.data(), source.dtype, spare_.data(), dtype, count);
    values_.swap(spare_);
  }
  return Tensor{values_.data(), dtype, rows.size(), columns.size()};
}

absl::Status WeightLoader::VisitRows(const WeightSpec& spec, RowsVisitor visit) {
  if (!checkpoint_.has_values()) return absl::OkStatus();
  const int64_t step =
      RoundUp(CeilDiv(kValuesAtOnce, std::max<int64_t>(spec.columns, 1)), kRowMultiple);
  int64_t done = 0;
  for (size_t segment = 0; segment < spec.segments.size(); ++segment) {
    ASSIGN_OR_RETURN(const Source source, Locate(spec, segment));
    for (int64_t first = source.rows.begin; first < source.rows.end; first += step) {
      const Range rows{first, std::min(first + step, source.rows.end)};
      ASSIGN_OR_RETURN(const Tensor values, ReadRows(spec, source, rows, DTypeOf(spec)));
      RETURN_IF_ERROR(visit(values, done));
      done += rows.size();
    }
  }
  return absl::OkStatus();
}

void WeightLoader::VisitRandomRows(
    const WeightSpec& spec, absl::FunctionRef<void(const RandomField&, Range rows)> visit) const {
  if (!checkpoint_.is_random()) return;
  Range rows;
  for (const Segment& segment : spec.segments) {
    rows = Range{0, segment.share.size()} + rows.end;
    visit(RandomShareOf(spec, segment), rows);
  }
}

absl::StatusOr<bool> WeightLoader::AreEqual(const WeightSpec& first, const WeightSpec& second) {
  ASSIGN_OR_RETURN(const Source other, Locate(second, 0));
  bool equal = true;
  std::string ours;
  const auto as_text = [](const Tensor& rows) {
    return std::string_view(rows.row<char>(0), rows.bytes().size());
  };
  RETURN_IF_ERROR(VisitRows(first, [&](const Tensor& rows, int64_t first_row) -> absl::Status {
    ours = as_text(rows);
    const Range same_rows = Range{0, rows.rows} + (other.rows.begin + first_row);
    ASSIGN_OR_RETURN(const Tensor theirs, ReadRows(second, other, same_rows, DTypeOf(second)));
    equal = equal && ours == as_text(theirs);
    return absl::OkStatus();
  }));
  return equal;
}

absl::Status WeightLoader::LoadMatrix(std::span<const WeightSpec> parts, const Storage& storage,
                                      Matrix& matrix) {
  RETURN_IF_ERROR(store_.BeginMatrix(ShapeOf(parts, storage), matrix));
  if (storage.mixed) store_.NoteWidened(parts.front().segments.front().tensor);
  for (int64_t part = 0; part < matrix.parts; ++part) {
    if (storage.whole.is_quantized()) {
      RETURN_IF_ERROR(LoadQuantizedPart(parts[part], storage, part * matrix.rows, matrix));
      continue;
    }
    RETURN_IF_ERROR(VisitRows(parts[part], [&](const Tensor& rows, int64_t first_row) {
      store_.WriteRows(rows, part * matrix.rows + first_row, matrix);
      return absl::OkStatus();
    }));
    VisitRandomRows(parts[part], [&](const RandomField& field, Range rows) {
      backend_.RandomizeMatrixRows(field, rows + part * matrix.rows, matrix);
    });
  }
  return absl::OkStatus();
}

absl::Status WeightLoader::LoadTable(const WeightSpec& spec, OwnedTensor& table) {
  const int64_t length = spec.local_rows();
  const int64_t width = spec.local_values() / length;
  std::vector<float> stored(length * width);
  RETURN_IF_ERROR(VisitRows(spec, [&](const Tensor& rows, int64_t first_row) {
    ConvertValues(rows.data, rows.dtype, &stored[first_row * width], DType::kF32,
                  rows.rows * width);
    return absl::OkStatus();
  }));
  std::vector<float> turned(stored.size());
  VisitRandomRows(spec, [&](const RandomField& field, Range rows) {
    const int64_t count = rows.size() * width;
    float* values = stored.data() + rows.begin * width;
    for (int64_t i = 0; i < count; ++i) values[i] = field.At(i / width, i % width);
    // Rounded as stored values are, also where the back end keeps them in fp32.
    spare_.resize(count * SizeOf(DTypeOf(spec)));
    if (count == 0) return;
    ConvertValues(values, DType::kF32, spare_.data(), DTypeOf(spec), count);
    ConvertValues(spare_.data(), DTypeOf(spec), values, DType::kF32, count);
  });
  Transpose<float>(std::as_bytes(std::span(stored)).data(), length, width,
                   std::as_writable_bytes(std::span(turned)).data());
  return store_.WriteTable(turned, width, spec.fp32 ? DType::kF32 : backend_.activation_dtype(),
                           table);
}

absl::Status WeightLoader::CheckRequests() {
  for (PendingWeight& weight : requests_) {
    for (const WeightSpec& spec : weight.parts) {
      if (!checkpoint_.has_values()) break;
      for (size_t segment = 0; segment < spec.segments.size(); ++segment) {
        RETURN_IF_ERROR(Locate(spec, segment).status());
      }
    }
    if (weight.matrix == nullptr || weight.loaded.size() == 0) continue;
    ASSIGN_OR_RETURN(weight.storage, ChooseStorage(weight.parts, *weight.matrix));
  }
  return store_.empty() ? CheckMemory() : absl::OkStatus();  // else the weights have their memory
}

absl::Status WeightLoader::CheckMemory() const {
  int64_t bytes = 0;
  bool holds_experts = false;
  bool quantized = false;
  for (const PendingWeight& weight : requests_) {
    const WeightSpec& shape = weight.parts.front();
    holds_experts |= shape.gated && weight.loaded.size() > 1;
    if (weight.storage.whole.is_quantized()) {
      quantized = true;
      bytes += QuantizedPlanes(ShapeOf(weight.my_parts(), weight.storage)).bytes;
    } else {
      bytes += weight.loaded.size() * shape.local_values() * SizeOf(DTypeOf(shape));
    }
  }
  const int64_t free = backend_.FreeBytes();
  if (bytes <= free) return absl::OkStatus();
  const DType dtype = options_.dtype;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "this rank's weights take %.4g GB %s, and it has %.4g GB free; %s%ssplit the model over "
      "more GPUs or machines with %s",
      bytes / 1e9, quantized ? "as quantised" : absl::StrCat("in ", NameOf(dtype)), free / 1e9,
      dtype == DType::kF32 && !quantized ? "use --dtype bf16, or " : "",
      dtype != DType::kF32 && !quantized ? "use --quantize, or " : "",
      holds_experts ? "--ep or --pp (--tp leaves the experts whole)" : "--tp or --pp"));
}

absl::Status WeightLoader::CheckSegment(const WeightSpec& spec, size_t segment) {
  constexpr int kSamples = 8;
  constexpr int64_t kValuesInSample = 1 << 14;
  ASSIGN_OR_RETURN(const Source source, Locate(spec, segment));
  Range rows = source.rows;
  Range columns = spec.columns == 0 ? Range{0, 1} : spec.column_share;
  if (spec.transposed) std::swap(rows, columns);
  const int64_t most_rows = CeilDiv(kValuesInSample, std::max<int64_t>(columns.size(), 1));
  const auto largest =
      SizeOf(source.dtype) == 2 ? LargestMagnitude<int16_t> : LargestMagnitude<int32_t>;
  for (int sample = 0; sample < kSamples; ++sample) {
    Range piece = Share(rows.size(), sample, kSamples) + rows.begin;
    piece.end = std::min(piece.end, piece.begin + most_rows);
    if (piece.size() == 0) continue;
    values_.resize(piece.size() * columns.size() * SizeOf(source.dtype));
    RETURN_IF_ERROR(checkpoint_.Read(source.name, piece, columns, values_));
    if (largest(values_, source.dtype) < OverflowOf(DTypeOf(spec))) continue;  // not so for a NaN
    ASSIGN_OR_RETURN(const StoredTensor stored, checkpoint_.Describe(source.name));
    return Invalid(stored.file, ": tensor ", source.name,
                   " has a value that is NaN or infinite in ", NameOf(DTypeOf(spec)),
                   "; training may have diverged");
  }
  return absl::OkStatus();
}

absl::Status WeightLoader::CheckValues() {
  for (const PendingWeight& weight : requests_) {
    for (int64_t part = weight.loaded.begin; part < weight.loaded.end; ++part) {
      for (size_t segment = 0; segment < weight.parts[part].segments.size(); ++segment)
        RETURN_IF_ERROR(CheckSegment(weight.parts[part], segment));
    }
  }
  return absl::OkStatus();
}

absl::Status WeightLoader::LoadAll() {
  for (const PendingWeight& weight : requests_) {
    const auto parts = weight.my_parts();
    if (parts.empty()) continue;
    RETURN_IF_ERROR(weight.matrix != nullptr ? LoadMatrix(parts, weight.storage, *weight.matrix)
                                             : LoadTable(parts.front(), *weight.table));
  }
  return absl::OkStatus();
}

std::vector<std::string> WeightLoader::Unrequested() const {
  if (!checkpoint_.has_values()) return {};
  absl::flat_hash_set<std::string> requested;
  for (const PendingWeight& weight : requests_) {
    for (const WeightSpec& spec : weight.parts) {
      for (const Segment& segment : spec.segments) requested.insert(StoredName(segment.tensor));
    }
  }
  std::vector<std::string> names = checkpoint_.Names();
  std::erase_if(names, [&](const std::string& name) { return requested.contains(name); });
  return names;
}

}  // namespace chorus
