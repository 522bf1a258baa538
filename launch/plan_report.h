// Writes a plan for people, or as JSON.
#pragma once

#include <string>

#include "launch/options/options.h"
#include "session/plan/search.h"

namespace chorus::plan {

struct Report : Findings {
  const Options& flags;  // for the command that runs the job
  const std::string& model_name;
};

// Both need at least one layout.
std::string FormatTable(const Report& findings);
std::string FormatJson(const Report& findings);

}  // namespace chorus::plan
