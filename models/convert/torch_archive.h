// Appends to a file what torch.save writes: a ZIP archive of a pickle and its tensor's bytes.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "models/convert/dist_metadata.h"
#include "models/convert/pickle_writer.h"
#include "models/convert/source_model.h"
#include "parallel/dtype.h"
#include "util/file.h"

namespace chorus::convert {

// Both return the archive's place in the file.

absl::StatusOr<Range> SaveValue(const pickle::Code& value, File& file);

// `produce` passes all of the tensor's bytes to the sink that it is given.
absl::StatusOr<Range> SaveTensor(const TorchTypeNames& type, std::span<const int64_t> shape,
                                 absl::FunctionRef<absl::Status(ByteSink)> produce, File& file);

}  // namespace chorus::convert
