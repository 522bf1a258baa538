// The .metadata of a PyTorch distributed checkpoint, which says where each chunk is stored.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "models/convert/pickle_writer.h"
#include "parallel/dtype.h"
#include "parallel/range.h"

namespace chorus::convert {

// What PyTorch calls a type, and the class of its storages.
struct TorchTypeNames {
  const char* dtype;
  const char* storage;
  int64_t bytes;
};

inline constexpr TorchTypeNames kTorchInt32 = {"int32", "IntStorage", 4};

constexpr TorchTypeNames InTorch(DType dtype) {
  if (dtype == DType::kBF16) return {"bfloat16", "BFloat16Storage", 2};
  if (dtype == DType::kF16) return {"float16", "HalfStorage", 2};
  return {"float32", "FloatStorage", 4};
}

struct Chunk {
  std::string key;
  TorchTypeNames type;
  std::vector<int64_t> whole_shape;
  std::vector<int64_t> offsets;
  std::vector<int64_t> sizes;
};

class DistMetadata {
 public:
  // `place` is where the item's archive is in `file`.
  void AddChunk(const Chunk& chunk, const std::string& file, Range place);
  void AddValue(const std::string& key, const std::string& file, Range place);

  std::string Pickle() const;

 private:
  struct TensorEntry {
    TorchTypeNames type;
    std::vector<int64_t> shape;
    pickle::Code chunks;
    int64_t count = 0;
  };

  std::map<std::string, TensorEntry> tensors_;
  std::vector<std::string> values_;
  pickle::Code storage_;
};

}  // namespace chorus::convert
