// The part of WeightLoader that chooses each matrix's format, and loads the quantised ones.
#include <algorithm>

#include "models/checkpoint/random_weights.h"
#include "models/checkpoint/weight_loader.h"
#include "models/config/quantization.h"
#include "models/quantize/column_share.h"
#include "util/status.h"

namespace chorus {
namespace {

// Some checkpoints store a matrix transposed, and then few rows would mean many short reads.
constexpr int64_t kCodesAtOnce = 1 << 21;
constexpr int64_t kRoundedAtOnce = 1 << 18;  // for each thread
constexpr int64_t kWholePanels = 64;

WeightFormat RoundedFormat(const WeightSpec& spec, CodeType code) {
  // Others keep the head in 16 bits beside FP8 too. FP8's three bits of fraction blur logits.
  const bool small_head = spec.role == MatrixRole::kSmallHead;
  const bool table = small_head || spec.role == MatrixRole::kVocabulary;
  const bool taken = table ? code != CodeType::kFp8 : spec.role == MatrixRole::kProjection;
  if (!taken || code == CodeType::kNone) return {};
  return QuantizedFormat(small_head ? CodeType::kInt8 : code, spec.columns);
}

bool HoldAlike(WeightFormat one, const WeightFormat& other) {
  one.quantized_inputs = other.quantized_inputs;
  return one == other;
}

// An expert that calibration never reached has its groups in order, where the others have a map.
std::optional<WeightFormat> CommonFormat(WeightFormat one, WeightFormat other) {
  if (one.is_mapped() || other.is_mapped()) one.group_size = other.group_size = 0;
  return HoldAlike(one, other) ? std::optional(one) : std::nullopt;
}

std::string InWords(const WeightFormat& format) {
  constexpr const char* kScaleNames[] = {"fp32", "bf16", "fp16", "E4M3", "E8M0", "int8"};
  if (!format.is_quantized()) return "not quantised";
  if (format.groups == 0) return absl::StrCat(NameOf(format.code), " by rows");
  return absl::StrCat(
      NameOf(format.code), " in ",
      format.is_mapped() ? "reordered groups" : absl::StrCat("groups of ", format.group_size),
      " with ", kScaleNames[static_cast<int>(format.scale)], " scales",
      format.has_zeros ? " and zeros" : "");
}

WeightSpec WithWholeRows(WeightSpec spec) {
  spec.column_share = {0, spec.columns};
  return spec;
}

}  // namespace

absl::StatusOr<StoredTensor> WeightLoader::DescribeOrPredict(const WeightSpec& spec,
                                                             const Segment& segment) const {
  if (checkpoint_.has_values()) return checkpoint_.Describe(StoredName(segment.tensor));
  StoredTensor predicted;
  ASSIGN_OR_RETURN(predicted.format,
                   DeclaredFormat(*options_.declared, segment.tensor, spec.columns,
                                  spec.role == MatrixRole::kProjection));
  return predicted;
}

// A matrix has one format, so it is widened if its segments or its parts differ in theirs. All
// parts count, so that every rank decides alike.
absl::StatusOr<WeightLoader::Storage> WeightLoader::StoredFormat(
    std::span<const WeightSpec> parts) const {
  const WeightSpec& shape = parts.front();
  if (shape.transposed || shape.role == MatrixRole::kWide) return Storage();
  if (!checkpoint_.has_values() && options_.declared == nullptr) return Storage();
  std::optional<WeightFormat> common;
  for (const WeightSpec& spec : parts) {
    std::optional<uint64_t> map;
    for (const Segment& segment : spec.segments) {
      ASSIGN_OR_RETURN(const StoredTensor stored, DescribeOrPredict(spec, segment));
      common = CommonFormat(common.value_or(stored.format), stored.format);
      if (!common || stored.group_map_digest != map.value_or(stored.group_map_digest))
        return Storage{.mixed = true};
      map = stored.group_map_digest;
    }
  }
  return Storage{common.value_or(WeightFormat())};
}

absl::StatusOr<WeightLoader::Storage> WeightLoader::ChooseStorage(std::span<const WeightSpec> parts,
                                                                  const Matrix& target) const {
  const WeightSpec& shape = parts.front();
  ASSIGN_OR_RETURN(const Storage stored, StoredFormat(parts));
  const Storage rounded{RoundedFormat(shape, options_.quantize.weights), /*rounds=*/true};
  if (!store_.Holds(target))
    return rounded.whole.is_quantized() && !stored.whole.is_quantized() ? rounded : stored;

  // New weights go into the old ones' memory.
  if (!target.format.is_quantized()) return Storage();
  for (const Storage& storage : {stored, rounded}) {
    if (HoldAlike(FormatOfShare(storage.whole, shape.column_share), target.format)) return storage;
  }
  const std::string name = StoredName(shape.segments.front().tensor);
  ASSIGN_OR_RETURN(const StoredTensor tensor, checkpoint_.Describe(name));
  return Invalid(tensor.file, ": tensor ", name, " is ",
                 InWords(FormatOfShare(stored.whole, shape.column_share)),
                 ", and the running model's is ", InWords(target.format),
                 "; to load weights of any format, start from 16-bit ones, with --quantize if they "
                 "are to be quantised");
}

bool WeightLoader::WouldQuantize(const WeightSpec& spec, const Matrix& target) const {
  if (store_.Holds(target)) return target.format.is_quantized();
  const absl::StatusOr<Storage> storage = ChooseStorage({&spec, 1}, target);
  return storage.ok() && storage->whole.is_quantized();  // CheckRequests reports an error
}

MatrixShape WeightLoader::ShapeOf(std::span<const WeightSpec> parts, const Storage& storage) const {
  const WeightSpec& shape = parts.front();
  WeightFormat format = FormatOfShare(storage.whole, shape.column_share);
  const bool called_for = format.quantized_inputs || options_.quantize.weights != CodeType::kNone;
  format.quantized_inputs =
      format.is_quantized() && options_.quantize.activations.value_or(called_for);
  return {shape.local_rows(), shape.column_share.size(), options_.dtype,
          shape.gated,        std::ssize(parts),         format};
}

// Rows are quantised whole and only then cut, so that their values don't depend on the layout.
absl::Status WeightLoader::LoadQuantizedPart(const WeightSpec& spec, const Storage& storage,
                                             int64_t first_row, Matrix& matrix) {
  if (!checkpoint_.has_values() && !checkpoint_.is_random()) return absl::OkStatus();
  const WeightSpec whole_spec = WithWholeRows(spec);
  const int64_t values =
      storage.rounds ? std::min(kRoundedAtOnce * options_.threads, 2 * kCodesAtOnce) : kCodesAtOnce;
  const int64_t step = RoundUp(CeilDiv(values, spec.columns), kWholePanels);
  for (size_t segment = 0; segment < spec.segments.size(); ++segment) {
    const int64_t count = spec.segments[segment].share.size();
    for (int64_t first = 0; first < count; first += step) {
      QuantizedRows rows =
          whole_rows_.Make(storage.whole, std::min(step, count - first), spec.columns);
      if (checkpoint_.is_random()) {
        MakeRandomCodes(whole_spec, segment, storage.rounds, first, rows);
      } else {
        RETURN_IF_ERROR(ReadCodes(whole_spec, segment, storage.rounds, first, rows));
      }
      if (spec.column_share.size() < spec.columns) {
        const QuantizedRows share = my_columns_.Make(matrix.format, rows.rows, matrix.columns);
        CopyShare(rows, spec.column_share, share);
        rows = share;
      }
      store_.WriteRows(rows, first_row + first, matrix);
    }
    first_row += count;
  }
  return absl::OkStatus();
}

absl::Status WeightLoader::ReadCodes(const WeightSpec& spec, size_t segment, bool rounds,
                                     int64_t first, const QuantizedRows& target) {
  ASSIGN_OR_RETURN(const Source source, Locate(spec, segment));
  const Range rows = Range{0, target.rows} + (source.rows.begin + first);
  if (!rounds) {
    ASSIGN_OR_RETURN(const StoredTensor tensor, checkpoint_.Describe(source.name));
    QuantizedRows stored = target;
    stored.format = tensor.format;
    for (int64_t column = 0; !stored.format.is_mapped() && column < target.map_pitch(); ++column)
      target.group_map[column] = static_cast<uint16_t>(stored.GroupOf(column));
    return checkpoint_.ReadQuantized(source.name, rows, stored);
  }
  ASSIGN_OR_RETURN(const Tensor values, ReadRows(spec, source, rows, source.dtype));
  ShareRows(target.rows, [&](Range some) { Quantize(values.Rows(some), target.Rows(some)); });
  return absl::OkStatus();
}

void WeightLoader::MakeRandomCodes(const WeightSpec& spec, size_t segment, bool rounds,
                                   int64_t first, const QuantizedRows& target) {
  const RandomField field = RandomShareOf(spec, spec.segments[segment]).From(first);
  for (int64_t column = 0; column < target.map_pitch(); ++column)
    target.group_map[column] = static_cast<uint16_t>(column % target.format.groups);
  ShareRows(target.rows, [&](Range some) {
    if (!rounds) return FillRandomCodes(field.From(some.begin), target.Rows(some));
    std::vector<float> values(spec.columns);
    for (int64_t row = some.begin; row < some.end; ++row) {
      for (int64_t column = 0; column < spec.columns; ++column)
        values[column] = field.At(row, column);
      Quantize({std::as_writable_bytes(std::span(values)).data(), DType::kF32, 1, spec.columns},
               target.Rows({row, row + 1}));
    }
  });
}

void WeightLoader::ShareRows(int64_t rows, absl::FunctionRef<void(Range)> work) {
  constexpr int64_t kPiecesForThread = 4;
  if (pool_ == nullptr) pool_ = std::make_unique<cpu::ThreadPool>(options_.threads);
  const int64_t pieces = std::min(rows, kPiecesForThread * pool_->size());
  pool_->Run(pieces, [&](int64_t piece, int) { work(Share(rows, piece, pieces)); });
}

}  // namespace chorus
