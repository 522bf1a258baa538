// Tensors with a row for each token, which a block leaves for those of later layers. They travel
// between pipeline stages with the residual stream.
#pragma once

#include <deque>
#include <string>

#include "runtime/backend.h"

namespace chorus {

class CarriedTensors {
 public:
  class Slot {
   public:
    // Without padding. There is none if no block reads it.
    Tensor Rows(int64_t tokens) const { return tensor_ ? tensor_.FirstRows(tokens) : Tensor(); }

   private:
    friend class CarriedTensors;
    std::string name_;
    int64_t columns_ = 0;
    DType dtype_ = DType::kF32;
    int writing_stage_ = 0;
    bool read_ = false;
    bool travels_ = false;
    OwnedTensor tensor_;
  };

  // The blocks of all stages call these as they are made, in order. Several may write one name, and
  // a reader gets what the latest before it wrote.
  const Slot& Write(const std::string& name, int64_t columns, DType dtype, int stage);
  const Slot& Read(const std::string& name, int stage);

  absl::Status Allocate(Backend& backend, int64_t rows);
  void Free();

  // Of the tensors that a later stage reads than wrote them.
  size_t TravellingBytes(int64_t tokens) const;
  void Pack(Backend& backend, int64_t tokens, std::byte* to) const;
  void Unpack(Backend& backend, int64_t tokens, const std::byte* from) const;

 private:
  Slot& Named(const std::string& name);

  std::deque<Slot> slots_;  // they keep their addresses
};

}  // namespace chorus
