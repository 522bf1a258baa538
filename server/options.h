// What chorus serve is asked to do, beyond loading a model.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/http/server.h"

namespace chorus {

struct ServeOptions {
  http::ServerOptions http;
  std::vector<std::string> model_names;  // by default, that of --model
  std::string weights_root;              // empty if weights may not be reloaded
  std::string weight_version = "0";      // of the weights that it starts with
  int64_t max_queue_length = 100'000;    // sequences that run or wait
};

}  // namespace chorus
