#include "models/decoder/carried.h"

#include <algorithm>

#include "util/status.h"

namespace chorus {

CarriedTensors::Slot& CarriedTensors::Named(const std::string& name) {
  const auto found = std::ranges::find(slots_, name, &Slot::name_);
  if (found != slots_.end()) return *found;
  slots_.emplace_back().name_ = name;
  return slots_.back();
}

const CarriedTensors::Slot& CarriedTensors::Write(const std::string& name, int64_t columns,
                                                  DType dtype, int stage) {
  Slot& slot = Named(name);
  slot.columns_ = columns;
  slot.dtype_ = dtype;
  slot.writing_stage_ = stage;
  return slot;
}

const CarriedTensors::Slot& CarriedTensors::Read(const std::string& name, int stage) {
  Slot& slot = Named(name);
  slot.read_ = true;
  slot.travels_ |= stage != slot.writing_stage_;
  return slot;
}

absl::Status CarriedTensors::Allocate(Backend& backend, int64_t rows) {
  for (Slot& slot : slots_) {
    if (!slot.read_) continue;
    ASSIGN_OR_RETURN(slot.tensor_, backend.AllocateTensor(rows, slot.columns_, slot.dtype_));
    // Every stage sends it, also those before its writer.
    if (slot.travels_) backend.Zero(slot.tensor_.bytes());
  }
  return absl::OkStatus();
}

void CarriedTensors::Free() {
  for (Slot& slot : slots_) slot.tensor_ = {};
}

size_t CarriedTensors::TravellingBytes(int64_t tokens) const {
  size_t bytes = 0;
  for (const Slot& slot : slots_) {
    if (slot.travels_) bytes += tokens * slot.columns_ * SizeOf(slot.dtype_);
  }
  return bytes;
}

void CarriedTensors::Pack(Backend& backend, int64_t tokens, std::byte* to) const {
  for (const Slot& slot : slots_) {
    if (!slot.travels_) continue;
    const std::span<std::byte> bytes = slot.Rows(tokens).bytes();
    backend.Copy(bytes, to);
    to += bytes.size();
  }
}

void CarriedTensors::Unpack(Backend& backend, int64_t tokens, const std::byte* from) const {
  for (const Slot& slot : slots_) {
    if (!slot.travels_) continue;
    const std::span<std::byte> bytes = slot.Rows(tokens).bytes();
    backend.Copy({from, bytes.size()}, bytes.data());
    from += bytes.size();
  }
}

}  // namespace chorus
