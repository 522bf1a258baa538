#include "models/convert/dist_metadata.h"

namespace chorus::convert {
namespace {

using pickle::Bool, pickle::Call, pickle::Code, pickle::Dict, pickle::Global, pickle::Int,
    pickle::IntTuple, pickle::List, pickle::None, pickle::Object, pickle::Record, pickle::Text,
    pickle::Tuple;

Code Class(std::string_view name) { return Global("torch.distributed.checkpoint.metadata", name); }

Code Size(std::span<const int64_t> sizes) {
  return Call(Global("torch", "Size"), {IntTuple(sizes)});
}

Code Storage(const std::string& file, Range place) {
  return Object(Global("torch.distributed.checkpoint.filesystem", "_StorageInfo"),
                Record({{"relative_path", Text(file)},
                        {"offset", Int(place.begin)},
                        {"length", Int(place.size())}}));
}

Code Properties(const char* name) {
  const Code layout = Call(Global("torch.serialization", "_get_layout"), {Text("torch.strided")});
  const Code contiguous = Call(Class("_MEM_FORMAT_ENCODING"), {Int(0)});
  return Object(Class("TensorProperties"),
                Tuple({Global("torch", name), layout, /*requires_grad*/ Bool(false), contiguous,
                       /*pin_memory*/ Bool(false)}));
}

}  // namespace

void DistMetadata::AddChunk(const Chunk& chunk, const std::string& file, Range place) {
  TensorEntry& tensor =
      tensors_.try_emplace(chunk.key, TensorEntry{chunk.type, chunk.whole_shape}).first->second;
  tensor.chunks += Object(Class("ChunkStorageMetadata"),
                          Record({{"offsets", Size(chunk.offsets)}, {"sizes", Size(chunk.sizes)}}));
  storage_ += Object(Class("MetadataIndex"), Record({{"fqn", Text(chunk.key)},
                                                     {"index", Int(tensor.count++)},
                                                     {"offset", Size(chunk.offsets)}}));
  storage_ += Storage(file, place);
}

void DistMetadata::AddValue(const std::string& key, const std::string& file, Range place) {
  values_.push_back(key);
  storage_ += Object(Class("MetadataIndex"), Record({{"fqn", Text(key)}, {"index", None()}}));
  storage_ += Storage(file, place);
}

std::string DistMetadata::Pickle() const {
  Code entries;
  for (const auto& [key, tensor] : tensors_) {
    entries += Text(key) + Object(Class("TensorStorageMetadata"),
                                  Record({{"properties", Properties(tensor.type.dtype)},
                                          {"size", Size(tensor.shape)},
                                          {"chunks", List(tensor.chunks)}}));
  }
  for (const std::string& key : values_) {
    entries += Text(key) + Object(Class("BytesStorageMetadata"), Record({}));
  }
  return pickle::Finish(Object(Class("Metadata"), Record({{"state_dict_metadata", Dict(entries)},
                                                          {"planner_data", None()},
                                                          {"storage_data", Dict(storage_)},
                                                          {"storage_meta", None()},
                                                          {"version", Text("1.0.0")}})));
}

}  // namespace chorus::convert
