// An HTTP request that needs the model: the tasks that it makes, and how their results become its
// response. A call has no sockets and no clock.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tasks/task_tools.h"
#include "util/json.h"

namespace chorus::server {

// What every response says about its origin.
struct Stamp {
  int64_t id = 0;       // differs for each call
  int64_t created = 0;  // in seconds since 1970
  std::string model;
  std::string weight_version;
};

// Each prompt runs `samples` times. Choice number `prompt * samples + sample` is one task.
// The results that a call gets have neither failed nor been skipped, but may be interrupted. If
// that was before the task started, the result has nothing but its reason and its sample.
// Bodies and events are JSON text on one line, as a tree of many numbers is slow to build.
class Call {
 public:
  struct Prompt {
    wire::Row row;                      // its index is set later
    std::vector<uint64_t> prefix_keys;  // see RowPacker::PrefixKeys
  };

  virtual ~Call() = default;

  // For a call that doesn't stream. `results` are in order of choice.
  virtual std::string Body(const Stamp& stamp, std::span<const wire::Result> results) const = 0;

  // For one that does: the events for a choice's progress, for its end, and after all have ended.
  virtual std::vector<std::string> OnPiece(const Stamp& /*stamp*/, int /*choice*/,
                                           const wire::Piece& /*piece*/) {
    return {};
  }
  virtual std::vector<std::string> OnResult(const Stamp& /*stamp*/, int /*choice*/,
                                            const wire::Result& /*result*/) {
    return {};
  }
  virtual std::vector<std::string> OnEnd(const Stamp& /*stamp*/) { return {}; }

  TaskKind kind = wire::kOpenAi;
  std::vector<Prompt> prompts;
  int samples = 1;
  bool streams = false;
  std::string name;  // by which the client can abort it; empty for none
};

}  // namespace chorus::server
