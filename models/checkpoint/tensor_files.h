// The tensors in the weight files of a Hugging Face model, whatever the files' format.
#pragma once

#include <deque>
#include <filesystem>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "models/checkpoint/checkpoint.h"
#include "util/file.h"

namespace chorus {

// A tensor as its file describes it, whatever its type.
struct RawTensor {
  std::string file;
  std::string dtype_name;  // as safetensors has it
  std::vector<int64_t> shape;
};

// Of the types that can be read; 0 for any other.
int64_t ValueBytes(std::string_view dtype_name);

// Read also takes the integers and 8-bit floats of quantised matrices, which Describe refuses.
class TensorFiles final : public Checkpoint {
 public:
  struct Entry {
    const File* file = nullptr;
    std::string dtype_name;
    std::vector<int64_t> shape;
    int64_t first_byte = 0;
    std::vector<int64_t> strides;  // in values; none if they lie row after row
    int64_t index_limit = 0;       // see ShowAsIndices
  };

  explicit TensorFiles(std::string folder) : folder_(std::move(folder)) {}

  // The file stays open for as long as this lasts.
  absl::StatusOr<const File*> Open(const std::filesystem::path& path);
  // Takes off the name what the wrappers of torch.compile and of distributed training put in it.
  absl::Status Add(std::string_view stored_name, Entry entry);
  // If the tensor has integers of 32 or 64 bits, it passes for fp32 from now on. Read then refuses
  // any that is negative, or not below `limit`.
  void ShowAsIndices(std::string_view name, int64_t limit);

  std::vector<std::string> Names() const override;
  bool Has(std::string_view name) const override { return entries_.contains(name); }
  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override;
  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override;

  // The tensor must exist.
  RawTensor DescribeRaw(std::string_view name) const;

 private:
  std::string folder_;
  std::deque<File> files_;
  absl::flat_hash_map<std::string, Entry> entries_;
};

// Whether the folder has the file `name`, or an index of its shards.
bool HasWeightFiles(const std::filesystem::path& folder, const std::string& name);
// That file, or else those shards.
absl::StatusOr<std::set<std::string>> ListWeightFiles(const std::filesystem::path& folder,
                                                      const std::string& name);

// A tensor's name without "_orig_mod.", a leading "module." and their like.
std::string WithoutWrappers(std::string_view name);

}  // namespace chorus
