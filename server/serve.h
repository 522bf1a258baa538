// chorus serve: keeps a model loaded on all ranks, and answers HTTP requests on rank 0.
#pragma once

#include <functional>

#include "coordinator/options.h"
#include "parallel/world.h"
#include "server/options.h"
#include "session/options.h"
#include "tasks/options.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

struct ServerSettings {
  const ServeOptions& serve;
  const SessionOptions& session;
  const TaskOptions& tasks;  // the defaults of each request
  const CoordinatorOptions& coordinator;
  bool warm_up = false;
};

// Every rank calls it, and it returns after a stop signal. `on_connected` is called once the ranks
// exchange heartbeats.
ExitCode Serve(const ServerSettings& settings, World& world, Console& console,
               const std::function<void()>& on_connected);

}  // namespace chorus
