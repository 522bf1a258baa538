#include "models/checkpoint/tensor_files.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/torch/strided_read.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr const char* kIndexSuffix = ".index.json";

std::optional<DType> ParseDType(std::string_view name) {
  if (name == "BF16") return DType::kBF16;
  if (name == "F16") return DType::kF16;
  if (name == "F32") return DType::kF32;
  return std::nullopt;
}

// As in Checkpoint::Read, all axes but the last count as rows.
absl::Status ReadThroughStrides(const TensorFiles::Entry& entry, Range rows, Range columns,
                                std::byte* target) {
  const int64_t bytes = ValueBytes(entry.dtype_name);
  const size_t row_axis = std::max<size_t>(entry.shape.size(), 2) - 2;
  const int64_t height = entry.shape[row_axis];
  const StridedAxis across{columns.size(), entry.strides.back() * bytes, bytes};
  std::vector<std::byte> buffer;
  for (int64_t row = rows.begin; row < rows.end;) {
    int64_t offset = entry.first_byte + columns.begin * across.in_file;
    int64_t rest = row;
    for (size_t axis = row_axis + 1; axis-- > 0; rest /= entry.shape[axis]) {
      offset += rest % entry.shape[axis] * entry.strides[axis] * bytes;
    }
    const StridedAxis down{std::min(rows.end - row, height - row % height),
                           entry.strides[row_axis] * bytes, columns.size() * bytes};
    RETURN_IF_ERROR(ReadStrided(*entry.file, offset, down, across, bytes, target, buffer));
    target += down.count * down.in_memory;
    row += down.count;
  }
  return absl::OkStatus();
}

absl::Status ReadStored(const TensorFiles::Entry& entry, Range rows, Range columns,
                        std::span<std::byte> values) {
  if (!entry.strides.empty()) return ReadThroughStrides(entry, rows, columns, values.data());
  const int64_t value_bytes = ValueBytes(entry.dtype_name);
  const int64_t row_bytes = value_bytes * (entry.shape.size() > 1 ? entry.shape.back() : 1);
  const Range wanted = columns * value_bytes;
  const int64_t start = entry.first_byte + rows.begin * row_bytes + wanted.begin;
  if (wanted.size() == row_bytes) return entry.file->ReadAt(start, values);
  for (int64_t row = 0; row < rows.size(); ++row) {
    RETURN_IF_ERROR(entry.file->ReadAt(start + row * row_bytes,
                                       values.subspan(row * wanted.size(), wanted.size())));
  }
  return absl::OkStatus();
}

template <typename Integer>
absl::Status ReadIndices(std::string_view name, const TensorFiles::Entry& entry, Range rows,
                         Range columns, std::span<std::byte> values) {
  std::vector<Integer> indices(values.size() / sizeof(float));
  RETURN_IF_ERROR(ReadStored(entry, rows, columns, std::as_writable_bytes(std::span(indices))));
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= entry.index_limit) {
      return Invalid(entry.file->name(), ": tensor ", name, " has the value ", indices[i],
                     ", and config.json calls for 0 to ", entry.index_limit - 1);
    }
    const auto value = static_cast<float>(indices[i]);
    std::memcpy(&values[i * sizeof(float)], &value, sizeof(float));
  }
  return absl::OkStatus();
}

}  // namespace

int64_t ValueBytes(std::string_view dtype_name) {
  if (const std::optional<DType> dtype = ParseDType(dtype_name))
    return static_cast<int64_t>(SizeOf(*dtype));
  if (dtype_name == "I64") return 8;
  if (dtype_name == "I32") return 4;
  return dtype_name.starts_with("F8_") || dtype_name == "I8" || dtype_name == "U8" ? 1 : 0;
}

std::string WithoutWrappers(std::string_view name) {
  std::vector<std::string_view> kept;
  for (const std::string_view part : absl::StrSplit(name, '.')) {
    // These may wrap single layers too. A model may call a part of its own "module".
    const bool wrapper = part == "_orig_mod" || part == "_checkpoint_wrapped_module" ||
                         part == "_fsdp_wrapped_module" || (part == "module" && kept.empty());
    if (!wrapper) kept.push_back(part);
  }
  return absl::StrJoin(kept, ".");
}

absl::StatusOr<const File*> TensorFiles::Open(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  return &files_.emplace_back(std::move(file));
}

absl::Status TensorFiles::Add(std::string_view stored_name, Entry entry) {
  Entry& place = entries_[WithoutWrappers(stored_name)];
  if (place.file != nullptr) {
    return Invalid(entry.file->name(), ": tensor ", stored_name, " is also in ",
                   place.file->name());
  }
  place = std::move(entry);
  return absl::OkStatus();
}

void TensorFiles::ShowAsIndices(std::string_view name, int64_t limit) {
  Entry& entry = entries_.at(name);
  if (entry.dtype_name == "I64" || entry.dtype_name == "I32") entry.index_limit = limit;
}

std::vector<std::string> TensorFiles::Names() const {
  const auto names = std::views::keys(entries_);
  return {names.begin(), names.end()};
}

absl::StatusOr<StoredTensor> TensorFiles::Describe(std::string_view name) const {
  if (!Has(name)) {
    const std::string_view module = absl::StripSuffix(name, ".weight");
    const bool packed =
        Has(absl::StrCat(module, ".qweight")) || Has(absl::StrCat(module, ".weight_packed"));
    return Invalid(folder_, ": tensor ", name, " is missing from the weights",
                   packed ? "; it is there in a packed form, which config.json's "
                            "quantization_config does not declare"
                          : "");
  }
  const Entry& entry = entries_.at(name);
  const std::optional<DType> dtype =
      entry.index_limit > 0 ? DType::kF32 : ParseDType(entry.dtype_name);
  if (!dtype) {
    return Unsupported(entry.file->name(), ": tensor ", name, " is ", entry.dtype_name,
                       "; chorus reads BF16, F16 and F32 weights, and F8_E4M3 or integer ones that "
                       "config.json declares in a quantization_config");
  }
  return StoredTensor{entry.file->name(), *dtype, entry.shape};
}

RawTensor TensorFiles::DescribeRaw(std::string_view name) const {
  const Entry& entry = entries_.at(name);
  return {entry.file->name(), entry.dtype_name, entry.shape};
}

absl::Status TensorFiles::Read(std::string_view name, Range rows, Range columns,
                               std::span<std::byte> values) const {
  const Entry& entry = entries_.at(name);
  if (entry.index_limit == 0) return ReadStored(entry, rows, columns, values);
  return entry.dtype_name == "I64" ? ReadIndices<int64_t>(name, entry, rows, columns, values)
                                   : ReadIndices<int32_t>(name, entry, rows, columns, values);
}

bool HasWeightFiles(const std::filesystem::path& folder, const std::string& name) {
  return PathExists(folder / name) || PathExists(folder / (name + kIndexSuffix));
}

absl::StatusOr<std::set<std::string>> ListWeightFiles(const std::filesystem::path& folder,
                                                      const std::string& name) {
  if (PathExists(folder / name)) return std::set<std::string>{name};
  const std::filesystem::path path = folder / (name + kIndexSuffix);
  ASSIGN_OR_RETURN(const Json index, ReadJsonObject(path));
  const Json* map = FindMember(index, "weight_map");
  if (map == nullptr || !map->is_object()) return Invalid(path.string(), " has no weight_map");
  std::set<std::string> shards;
  for (const Json& shard : *map) {
    const std::filesystem::path file = shard.is_string() ? shard.get<std::string>() : "";
    if (file.empty() || file.is_absolute() || std::ranges::count(file, "..") > 0) {
      return Invalid(path.string(), ": ", PreviewJson(shard), " is not a file of this folder");
    }
    shards.insert(file);
  }
  return shards;
}

}  // namespace chorus
