// The weights to convert: checked against the config, and read a small block at a time.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "models/checkpoint/checkpoint.h"
#include "models/convert/hf_layout.h"
#include "models/megatron/tensor_map.h"

namespace chorus::convert {

using ByteSink = absl::FunctionRef<absl::Status(std::string_view bytes)>;
// Told how many bytes of weights have been read, and how many there are.
using Progress = std::function<void(int64_t done, int64_t total)>;

struct SourceTensor {
  std::string stored_name;
  DType stored_dtype;          // as the checkpoint gives it
  DType dtype;                 // in a Hugging Face output
  std::vector<int64_t> shape;  // without padding
  bool indices = false;        // as in MegatronRole; Hugging Face stores them in 64 bits

  int64_t bytes() const;
};

class SourceModel {
 public:
  // `checkpoint` outlives the result. Its quantised matrices get the dtype `widened`.
  static absl::StatusOr<SourceModel> Open(const Checkpoint& checkpoint, DecoderConfig config,
                                          Progress progress, DType widened = DType::kBF16);

  // Gives vectors back the dtypes that MegatronWidens() listed, unless that would change a value.
  absl::Status RestoreDTypes(const DTypes& dtypes);

  // Its embeddings are not tied if the checkpoint has two that differ.
  const DecoderConfig& config() const { return config_; }
  const std::vector<MegatronTensor>& megatron_tensors() const { return megatron_tensors_; }
  // By their usual Hugging Face names.
  const std::map<std::string, SourceTensor>& tensors() const { return tensors_; }
  const Aliases& aliases() const { return aliases_; }
  int64_t bytes() const { return bytes_; }

  // The stored tensors that the config has no use for.
  std::vector<std::string> Unused() const;

  // The dtype in which Megatron's form of the model holds this piece of `tensor`.
  DType MegatronDType(const MegatronTensor& tensor, const HfRows& piece) const;
  // The vectors for which that is not their own dtype, and their own.
  DTypes MegatronWidens() const;
  // The scales that don't come back exactly from being stored less 1.
  absl::StatusOr<std::vector<std::string>> InexactInMegatron() const;

  // A whole tensor, as Hugging Face stores it.
  absl::Status Stream(const std::string& name, ByteSink sink);
  // A block of one of Megatron's tensors. Rows past its end are zeros.
  absl::Status Stream(const MegatronTensor& tensor, Range rows, Range columns, ByteSink sink);

 private:
  SourceModel(const Checkpoint& checkpoint, DecoderConfig config, Progress progress, DType widened)
      : checkpoint_(&checkpoint),
        config_(std::move(config)),
        progress_(std::move(progress)),
        widened_(widened) {}

  std::string StoredName(const std::string& name) const;
  absl::StatusOr<SourceTensor> Locate(const std::string& stored_name,
                                      const std::vector<int64_t>& shape, bool may_be_padded) const;
  absl::Status ResolveTiedEmbeddings();
  absl::StatusOr<bool> AreEqual(const SourceTensor& first, const SourceTensor& second) const;
  // With `transpose`, `rows` and `columns` are those of the result.
  absl::Status ReadBlocks(const SourceTensor& tensor, Range rows, Range columns, bool transpose,
                          ByteSink sink) const;
  absl::StatusOr<std::vector<float>> ReadVector(const SourceTensor& tensor) const;
  absl::Status Pass(std::string_view bytes, ByteSink sink);

  const Checkpoint* checkpoint_;
  DecoderConfig config_;
  Progress progress_;
  DType widened_;
  std::vector<MegatronTensor> megatron_tensors_;
  std::map<std::string, SourceTensor> tensors_;
  Aliases aliases_;
  int64_t bytes_ = 0;
  int64_t bytes_read_ = 0;
};

}  // namespace chorus::convert
