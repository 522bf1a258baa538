#include "models/checkpoint/torch_weights.h"

#include <algorithm>

#include "models/torch/torch_archive.h"
#include "util/status.h"

namespace chorus {
namespace {

// A view may repeat its values, and so claim far more than its file holds.
bool IsFarTooLarge(const TensorView& view) {
  double values = 1;
  for (const int64_t size : view.sizes) values *= std::max<double>(size, 1);
  return values > 0x1p48;
}

bool LiesRowAfterRow(const TensorView& view) {
  int64_t stride = 1;
  for (size_t axis = view.sizes.size(); axis-- > 0; stride *= view.sizes[axis]) {
    if (view.sizes[axis] > 1 && view.strides[axis] != stride) return false;
  }
  return true;
}

absl::StatusOr<TensorFiles::Entry> DescribeEntry(const File& file, const TorchArchive& archive,
                                                 const PyValue& value) {
  absl::StatusOr<AnyTensorView> any = archive.ViewAny(value);
  // It is refused when the model turns out to need it, or to have no use for it.
  if (absl::IsUnimplemented(any.status())) {
    return TensorFiles::Entry{&file, absl::StrCat("not a plain tensor (", value.text, ")")};
  }
  RETURN_IF_ERROR(any.status());
  TensorView& view = any->view;
  if (IsFarTooLarge(view)) return Invalid("its description is damaged");
  if (LiesRowAfterRow(view)) view.strides.clear();
  return TensorFiles::Entry{&file, std::string(any->type), std::move(view.sizes), view.first_byte,
                            std::move(view.strides)};
}

absl::Status AddTorchFile(const std::filesystem::path& path, TensorFiles& tensors) {
  ASSIGN_OR_RETURN(const File* file, tensors.Open(path));
  ASSIGN_OR_RETURN(const TorchArchive archive, Annotate(TorchArchive::Open(*file), file->name()));
  const PyValue& state = archive.root();
  bool has_tensors = false;
  for (size_t i = 0; state.kind != PyValue::Kind::kList && i + 1 < state.items.size(); i += 2) {
    if (state[i + 1].kind != PyValue::Kind::kObject) continue;
    ASSIGN_OR_RETURN(TensorFiles::Entry entry,
                     Annotate(DescribeEntry(*file, archive, state[i + 1]),
                              absl::StrCat(file->name(), ": tensor ", state[i].Text())));
    RETURN_IF_ERROR(tensors.Add(state[i].Text(), std::move(entry)));
    has_tensors = true;
  }
  return has_tensors ? absl::OkStatus() : Invalid(file->name(), " is not a dict of tensors");
}

}  // namespace

absl::StatusOr<std::unique_ptr<TensorFiles>> OpenTorchWeights(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const std::set<std::string> shards, ListWeightFiles(folder, kTorchWeightsFile));
  auto tensors = std::make_unique<TensorFiles>(folder.string());
  for (const std::string& shard : shards) RETURN_IF_ERROR(AddTorchFile(folder / shard, *tensors));
  return tensors;
}

}  // namespace chorus
