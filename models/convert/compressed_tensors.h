// Chooses the matrices that `convert --quantize` rounds, and packs them as compressed-tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "models/convert/source_model.h"
#include "util/json.h"

namespace chorus::convert {

// A tensor of an output file.
struct OutputTensor {
  std::string name;
  std::string dtype_name;  // as safetensors has it
  std::vector<int64_t> shape;

  int64_t bytes() const;
};

// Takes the next bytes of one of several tensors.
using TensorSink = absl::FunctionRef<absl::Status(size_t tensor, std::string_view bytes)>;

class CompressedTensors {
 public:
  // Quantises nothing.
  CompressedTensors() = default;
  // `lone_experts` says that transformers can load this family's experts one by one, as the format
  // needs. An error if no matrix can be quantised.
  static absl::StatusOr<CompressedTensors> Plan(const SourceModel& model, CodeType code,
                                                bool lone_experts);

  // By its usual name.
  bool Quantizes(const std::string& tensor) const { return quantized_.contains(tensor); }
  bool quantizes_experts() const { return of_experts_.is_quantized(); }
  // About matrices that the format cannot hold as a job would quantise them.
  const std::vector<std::string>& notices() const { return notices_; }
  // The output's quantization_config.
  Json Settings() const;

  // What takes the place of `tensor`, which would be stored as `name`.
  std::vector<OutputTensor> TensorsOf(const SourceModel& model, const std::string& tensor,
                                      const std::string& name) const;
  // Gives `sink` those tensors, a few rows at a time.
  absl::Status Stream(SourceModel& model, const std::string& tensor, TensorSink sink) const;

 private:
  WeightFormat FormatOf(int64_t columns, bool expert) const;

  // For any number of columns.
  WeightFormat format_;
  WeightFormat of_experts_;
  std::map<std::string, bool> quantized_;  // and whether each is an expert's
  std::vector<std::string> ignored_;       // modules, or patterns of them
  std::vector<std::string> notices_;
};

}  // namespace chorus::convert
