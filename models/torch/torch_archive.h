// Reads what torch.save wrote: the pickled object, and where its tensors' values are.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/torch/pickle.h"
#include "models/torch/zip.h"
#include "parallel/dtype.h"

namespace chorus {

// A strided tensor in a file. All its values are inside its storage.
struct TensorView {
  DType dtype = DType::kF32;
  int64_t first_byte = 0;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;  // in values
};

// The same for a tensor of any type, which leaves the view's dtype without meaning.
struct AnyTensorView {
  std::string_view type;  // as safetensors names it
  TensorView view;
};

// From the name of a torch dtype or storage class, or from the one in safetensors.
absl::StatusOr<DType> ParseTorchDType(std::string_view name);

// The file must outlive this. Errors leave it to the caller to name the file.
class TorchArchive {
 public:
  static absl::StatusOr<TorchArchive> Open(const File& file, Range bytes);
  // A whole file may also be in the format from before PyTorch 1.6, which is no ZIP archive.
  static absl::StatusOr<TorchArchive> Open(const File& file);

  const PyValue& root() const { return pickle_->root(); }
  // Refuses all but bf16, fp16 and fp32 tensors.
  absl::StatusOr<TensorView> View(const PyValue& tensor) const;
  // The error is Unimplemented for what is not a plain tensor of a known type.
  absl::StatusOr<AnyTensorView> ViewAny(const PyValue& tensor) const;

 private:
  TorchArchive() = default;

  static absl::StatusOr<TorchArchive> OpenUnzipped(const File& file, int64_t size);
  absl::StatusOr<Range> LocateStorage(std::string_view key) const;

  std::unique_ptr<Pickle> pickle_;
  std::optional<ZipArchive> zip_;
  std::map<std::string, Range, std::less<>> storages_;  // without a ZIP archive
};

}  // namespace chorus
