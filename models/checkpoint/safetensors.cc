#include "models/checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <set>

#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct HeaderEntry {
  std::string dtype_name;
  std::vector<int64_t> shape;
  Range bytes;  // in the file
};

std::optional<std::vector<int64_t>> ParseCounts(const Json* list) {
  constexpr uint64_t kMaxCount = uint64_t{1} << 60;
  if (list == nullptr || !list->is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > kMaxCount) return std::nullopt;
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

absl::StatusOr<HeaderEntry> ParseEntry(const Json& description, int64_t data_start,
                                       int64_t file_size) {
  const Json* dtype_name = FindMember(description, "dtype");
  const auto shape = ParseCounts(FindMember(description, "shape"));
  const auto offsets = ParseCounts(FindMember(description, "data_offsets"));
  if (dtype_name == nullptr || !dtype_name->is_string() || !shape || !offsets ||
      offsets->size() != 2 || (*offsets)[0] > (*offsets)[1]) {
    return Invalid("its description is damaged");
  }
  HeaderEntry entry{.dtype_name = dtype_name->get<std::string>(),
                    .shape = *shape,
                    .bytes = Range{(*offsets)[0], (*offsets)[1]} + data_start};
  if (entry.bytes.end > file_size) {
    return Invalid("the file is truncated: it has ", file_size, " bytes, and this tensor ends at ",
                   entry.bytes.end, "; download or copy it again");
  }
  if (int64_t bytes = ValueBytes(entry.dtype_name); bytes > 0) {
    bool overflow = false;
    for (const int64_t count : entry.shape)
      overflow |= __builtin_mul_overflow(bytes, count, &bytes);
    if (overflow || bytes != entry.bytes.size()) {
      return Invalid("its shape does not match its ", entry.bytes.size(), " bytes");
    }
  }
  return entry;
}

// Returns the header's text.
absl::StatusOr<std::string> ReadHeader(const File& file, uint64_t file_size) {
  uint64_t length = 0;
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(&length, 1))));
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)) == "version ") {
    return Invalid(file.name(), " is a Git LFS pointer, not the weights; run git lfs pull");
  }
  if (length > kMaxHeaderBytes) return Invalid(file.name(), " is not a safetensors file");
  if (sizeof(length) + length > file_size) return Invalid(file.name(), " is truncated");
  std::string header(length, '\0');
  RETURN_IF_ERROR(file.ReadAt(sizeof(length), std::as_writable_bytes(std::span(header))));
  return header;
}

absl::Status AddSafetensorsFile(const std::filesystem::path& path, TensorFiles& tensors) {
  ASSIGN_OR_RETURN(const File* file, tensors.Open(path));
  ASSIGN_OR_RETURN(const uint64_t size, file->Size());
  ASSIGN_OR_RETURN(const std::string text, ReadHeader(*file, size));
  ASSIGN_OR_RETURN(const Json header, Annotate(ParseJson(text), file->name() + ": header"));
  if (!header.is_object()) return Invalid(file->name(), " is not a safetensors file");

  std::vector<Range> extents;
  for (const auto& [name, description] : header.items()) {
    if (name == "__metadata__") continue;
    ASSIGN_OR_RETURN(HeaderEntry entry,
                     Annotate(ParseEntry(description, sizeof(uint64_t) + text.size(), size),
                              absl::StrCat(file->name(), ": tensor ", name)));
    if (entry.bytes.size() > 0) extents.push_back(entry.bytes);
    RETURN_IF_ERROR(tensors.Add(
        name, {file, std::move(entry.dtype_name), std::move(entry.shape), entry.bytes.begin}));
  }
  std::ranges::sort(extents, {}, &Range::begin);
  const auto overlaps = [](Range first, Range next) { return first.end > next.begin; };
  if (std::ranges::adjacent_find(extents, overlaps) != extents.end()) {
    return Invalid(file->name(), " is damaged: its tensors overlap");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<TensorFiles>> OpenSafetensors(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const std::set<std::string> shards, ListWeightFiles(folder, kSafetensorsFile));
  auto tensors = std::make_unique<TensorFiles>(folder.string());
  for (const std::string& shard : shards) {
    RETURN_IF_ERROR(AddSafetensorsFile(folder / shard, *tensors));
  }
  return tensors;
}

}  // namespace chorus
