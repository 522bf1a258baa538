#include "models/convert/source_model.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "absl/strings/str_join.h"
#include "models/convert/little_endian.h"
#include "runtime/dtype.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

constexpr int64_t kValuesAtOnce = 1 << 19;

int64_t BytesOfValue(DType dtype) { return static_cast<int64_t>(SizeOf(dtype)); }

Range AllColumns(const SourceTensor& tensor) {
  return {0, tensor.shape.size() > 1 ? tensor.shape.back() : 1};
}

template <size_t kBytes>
void Transpose(const char* from, int64_t rows, int64_t columns, char* to) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row, to += kBytes) {
      std::memcpy(to, from + (row * columns + column) * kBytes, kBytes);
    }
  }
}

std::string Converted(std::string_view values, DType from, DType to) {
  const size_t count = values.size() / SizeOf(from);
  std::string converted(count * SizeOf(to), '\0');
  ConvertValues(values.data(), from, converted.data(), to, count);
  return converted;
}

std::vector<float> AsFloats(std::string_view values, DType dtype) {
  std::vector<float> floats(values.size() / SizeOf(dtype));
  ConvertValues(values.data(), dtype, floats.data(), DType::kF32, floats.size());
  return floats;
}

std::string_view AsBytes(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::string AsIntegers(std::string_view values, DType dtype, int bytes) {
  std::string integers;
  for (const float value : AsFloats(values, dtype))
    integers += LittleEndian(static_cast<int64_t>(value), bytes);
  return integers;
}

std::string EmbeddingName(const DecoderConfig& config) {
  return config.names.base + config.names.embedding + ".weight";
}

std::string HeadName(const DecoderConfig& config) { return config.names.head + ".weight"; }

}  // namespace

int64_t SourceTensor::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), indices ? 8 : BytesOfValue(dtype),
                         std::multiplies());
}

absl::StatusOr<SourceModel> SourceModel::Open(const Checkpoint& checkpoint, DecoderConfig config,
                                              Progress progress, DType widened) {
  SourceModel model(checkpoint, std::move(config), std::move(progress), widened);
  RETURN_IF_ERROR(model.ResolveTiedEmbeddings());
  model.megatron_tensors_ = MapMegatronTensors(model.config_, UsualStack(model.config_));
  for (const auto& [name, shape] : HfShapes(model.megatron_tensors_)) {
    const auto alias = model.aliases_.find(name);
    const std::string stored =
        alias == model.aliases_.end() ? model.StoredName(name) : alias->second.front();
    if (stored != name) model.aliases_.try_emplace(name, std::vector{stored});
    const bool vocabulary = name == EmbeddingName(model.config_) || name == HeadName(model.config_);
    ASSIGN_OR_RETURN(SourceTensor tensor, model.Locate(stored, shape, vocabulary));
    model.bytes_ += tensor.bytes();
    model.tensors_.emplace(name, std::move(tensor));
  }
  for (const MegatronTensor& tensor : model.megatron_tensors_) {
    if (tensor.indices) model.tensors_.at(tensor.pieces[0].tensor).indices = true;
  }
  return model;
}

// A model that was saved without its head has no prefix.
std::string SourceModel::StoredName(const std::string& name) const {
  if (checkpoint_->Has(name) || !name.starts_with(config_.names.base)) return name;
  const std::string bare = name.substr(config_.names.base.size());
  return checkpoint_->Has(bare) ? bare : name;
}

absl::StatusOr<SourceTensor> SourceModel::Locate(const std::string& stored_name,
                                                 const std::vector<int64_t>& shape,
                                                 bool may_be_padded) const {
  ASSIGN_OR_RETURN(const StoredTensor stored, checkpoint_->Describe(stored_name));
  std::vector<int64_t> used = stored.shape;
  if (may_be_padded && !used.empty()) used[0] = std::min(used[0], shape[0]);
  if (used != shape) {
    return Invalid(stored.file, ": tensor ", stored_name, " has shape [",
                   absl::StrJoin(stored.shape, ", "), "], and the config calls for [",
                   absl::StrJoin(shape, ", "), "]");
  }
  return SourceTensor{stored_name, stored.dtype,
                      stored.format.is_quantized() ? widened_ : stored.dtype, shape};
}

// As when a model is run: tied weights may have either name, and two that differ are not tied.
absl::Status SourceModel::ResolveTiedEmbeddings() {
  const std::string head = HeadName(config_);
  if (!config_.tied_embeddings || !checkpoint_->Has(head)) return absl::OkStatus();
  const std::string name = EmbeddingName(config_);
  const std::string embedding = StoredName(name);
  if (!checkpoint_->Has(embedding)) {
    aliases_[name] = {head};
    return absl::OkStatus();
  }
  const std::vector<int64_t> shape = {config_.vocab_size, config_.hidden_size};
  ASSIGN_OR_RETURN(const SourceTensor first, Locate(embedding, shape, /*may_be_padded=*/true));
  ASSIGN_OR_RETURN(const SourceTensor second, Locate(head, shape, /*may_be_padded=*/true));
  ASSIGN_OR_RETURN(config_.tied_embeddings, AreEqual(first, second));
  if (config_.tied_embeddings) aliases_[name] = {embedding, head};
  return absl::OkStatus();
}

absl::StatusOr<bool> SourceModel::AreEqual(const SourceTensor& first,
                                           const SourceTensor& second) const {
  if (first.dtype != second.dtype) return false;
  const Range columns = AllColumns(first);
  bool equal = true;
  Range rows;
  RETURN_IF_ERROR(ReadBlocks(
      first, {0, first.shape[0]}, columns, /*transpose=*/false, [&](std::string_view ours) {
        rows = Range{0, std::ssize(ours) / columns.size() / BytesOfValue(first.dtype)} + rows.end;
        return ReadBlocks(second, rows, columns, /*transpose=*/false, [&](std::string_view theirs) {
          equal = equal && ours == theirs;
          return absl::OkStatus();
        });
      }));
  return equal;
}

absl::StatusOr<std::vector<float>> SourceModel::ReadVector(const SourceTensor& tensor) const {
  std::string values;
  RETURN_IF_ERROR(ReadBlocks(tensor, {0, tensor.shape[0]}, {0, 1}, /*transpose=*/false,
                             [&](std::string_view bytes) {
                               values += bytes;
                               return absl::OkStatus();
                             }));
  return AsFloats(values, tensor.dtype);
}

// Training may have gone on from the checkpoint whose record this is.
absl::Status SourceModel::RestoreDTypes(const DTypes& dtypes) {
  for (const auto& [name, dtype] : dtypes) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || found->second.shape.size() > 1) continue;
    SourceTensor& tensor = found->second;
    ASSIGN_OR_RETURN(const std::vector<float> values, ReadVector(tensor));
    const std::string narrow = Converted(AsBytes(values), DType::kF32, dtype);
    if (Converted(narrow, dtype, DType::kF32) != AsBytes(values)) continue;
    bytes_ += std::ssize(narrow) - tensor.bytes();
    tensor.dtype = dtype;
  }
  return absl::OkStatus();
}

DType SourceModel::MegatronDType(const MegatronTensor& tensor, const HfRows& piece) const {
  const bool wide = tensor.always_fp32 || tensor.Shift(config_.final_norm.zero_centered) != 0;
  return wide ? DType::kF32 : tensors_.at(piece.tensor).dtype;
}

DTypes SourceModel::MegatronWidens() const {
  DTypes dtypes;
  for (const MegatronTensor& tensor : megatron_tensors_) {
    const HfRows& piece = tensor.pieces.front();
    const DType own = tensors_.at(piece.tensor).dtype;
    if (MegatronDType(tensor, piece) != own) dtypes[piece.tensor] = own;
  }
  return dtypes;
}

absl::StatusOr<std::vector<std::string>> SourceModel::InexactInMegatron() const {
  std::vector<std::string> names;
  for (const MegatronTensor& tensor : megatron_tensors_) {
    const auto shift = static_cast<float>(tensor.Shift(config_.final_norm.zero_centered));
    if (shift == 0) continue;
    const SourceTensor& source = tensors_.at(tensor.pieces.front().tensor);
    ASSIGN_OR_RETURN(const std::vector<float> values, ReadVector(source));
    if (std::ranges::any_of(values, [&](float value) { return value - shift + shift != value; })) {
      names.push_back(source.stored_name);
    }
  }
  return names;
}

std::vector<std::string> SourceModel::Unused() const {
  std::set<std::string_view> used;
  for (const auto& [name, tensor] : tensors_) used.insert(tensor.stored_name);
  for (const auto& [name, others] : aliases_) used.insert(others.begin(), others.end());
  std::vector<std::string> names = checkpoint_->Names();
  std::erase_if(names, [&](const std::string& name) { return used.contains(name); });
  return names;
}

absl::Status SourceModel::ReadBlocks(const SourceTensor& tensor, Range rows, Range columns,
                                     bool transpose, ByteSink sink) const {
  const int64_t step = CeilDiv(kValuesAtOnce, columns.size());
  std::string values;
  std::string transposed;
  for (int64_t first = rows.begin; first < rows.end; first += step) {
    const Range block = {first, std::min(first + step, rows.end)};
    values.resize(block.size() * columns.size() * BytesOfValue(tensor.stored_dtype));
    RETURN_IF_ERROR(checkpoint_->Read(tensor.stored_name, transpose ? columns : block,
                                      transpose ? block : columns,
                                      std::as_writable_bytes(std::span(values))));
    if (tensor.stored_dtype != tensor.dtype) {
      values = Converted(values, tensor.stored_dtype, tensor.dtype);
    }
    if (transpose) {
      transposed.resize(values.size());
      const auto flip = SizeOf(tensor.dtype) == 2 ? Transpose<2> : Transpose<4>;
      flip(values.data(), columns.size(), block.size(), transposed.data());
    }
    RETURN_IF_ERROR(sink(transpose ? transposed : values));
  }
  return absl::OkStatus();
}

absl::Status SourceModel::Pass(std::string_view bytes, ByteSink sink) {
  bytes_read_ = std::min(bytes_, bytes_read_ + std::ssize(bytes));  // a copy is read again
  if (progress_) progress_(bytes_read_, bytes_);
  return sink(bytes);
}

absl::Status SourceModel::Stream(const std::string& name, ByteSink sink) {
  const SourceTensor& tensor = tensors_.at(name);
  return ReadBlocks(tensor, {0, tensor.shape[0]}, AllColumns(tensor), /*transpose=*/false,
                    [&](std::string_view bytes) {
                      return tensor.indices ? Pass(AsIntegers(bytes, tensor.dtype, 8), sink)
                                            : Pass(bytes, sink);
                    });
}

absl::Status SourceModel::Stream(const MegatronTensor& tensor, Range rows, Range columns,
                                 ByteSink sink) {
  const DType dtype = MegatronDType(tensor, tensor.pieces.front());
  const int shift = tensor.Shift(config_.final_norm.zero_centered);
  int64_t start = 0;
  for (const HfRows& piece : tensor.pieces) {
    const SourceTensor& source = tensors_.at(piece.tensor);
    const auto restate = [&](std::string_view bytes) {
      if (tensor.indices) return sink(AsIntegers(bytes, source.dtype, 4));
      if (shift == 0 && source.dtype == dtype) return sink(bytes);
      std::vector<float> values = AsFloats(bytes, source.dtype);
      for (float& value : values) value -= shift;
      return sink(AsBytes(values));
    };
    const int64_t end = start + piece.rows.size();
    const Range overlap = {std::max(rows.begin, start), std::min(rows.end, end)};
    RETURN_IF_ERROR(ReadBlocks(source, overlap + (piece.rows.begin - start), columns,
                               tensor.hf_transposed,
                               [&](std::string_view bytes) { return Pass(bytes, restate); }));
    start = end;
  }
  const std::string zeros(columns.size() * BytesOfValue(dtype), '\0');
  for (int64_t row = std::max(rows.begin, start); row < rows.end; ++row) {
    RETURN_IF_ERROR(sink(zeros));
  }
  return absl::OkStatus();
}

}  // namespace chorus::convert
