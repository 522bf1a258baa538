// Splits normalized text into the words that the model tokenizes one at a time.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/fragment.h"

namespace chorus::tokenization {

class PreTokenizer {
 public:
  using Step = std::function<absl::Status(Fragment, FragmentSink)>;

  static absl::StatusOr<PreTokenizer> Create(const Component& file);

  // `fragment` is not empty.
  absl::Status Split(Fragment fragment, FragmentSink sink) const { return Run(0, fragment, sink); }

 private:
  absl::Status Run(size_t step, Fragment fragment, FragmentSink sink) const;

  std::vector<Step> steps_;
};

}  // namespace chorus::tokenization
