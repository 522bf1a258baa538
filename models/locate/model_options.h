// Which model to load, and where its tokenizer and chat template come from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "models/quantize/options.h"
#include "runtime/dtype.h"
#include "util/json.h"

namespace chorus {

struct ModelOptions {
  std::string name;  // a folder or a Hub id
  std::string revision;
  std::string token;  // for the Hub; a secret
  std::string megatron_path;
  std::optional<int64_t> iteration;
  std::string tokenizer;
  std::string chat_template;  // a file, in place of the model's own
  Json config_overrides = Json::object();
  DType dtype = DType::kBF16;
  QuantizeOptions quantize;
  bool random_weights = false;
  bool generation_config = true;

  // These have no flag. A resumed job restores the first two from its first run.
  std::string tokenizer_revision;
  std::optional<int64_t> template_time;  // the date that templates print; else today's
  bool needs_tokenizer = true;
};

}  // namespace chorus
