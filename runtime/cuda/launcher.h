// Queues a function of a kernels' library in a back end's stream.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/stream.h"

namespace chorus::cuda {

struct Launcher {
  // `action` says in an error what failed, such as "launch a norm".
  template <typename Function, typename... Arguments>
  void operator()(std::string_view action, Function function, const Arguments&... arguments) const {
    stream.Run(action, [&] { return function(queue, arguments...); });
  }

  Stream& stream;
  Queue queue;
};

}  // namespace chorus::cuda
