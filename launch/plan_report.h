// Writes a plan for people, or as JSON.
#pragma once

#include <string>

#include "launch/options/options.h"
#include "session/plan/search.h"

namespace chorus::plan {

struct Report : LayoutSearch {
  const Options& flags;  // for the command that runs the job
  const std::string& model_name;
};

// Both need at least one layout.
std::string FormatTable(const Report& search);
std::string FormatJson(const Report& search);

}  // namespace chorus::plan
