// The columns that a job gets without a flag, because its constraints or tools call for them.
#pragma once

#include <string_view>

#include "batch/job_facts.h"
#include "tasks/row.h"

namespace chorus {

struct ImpliedColumns {
  // A flag that was given stays as it is.
  void AddTo(ResponseOptions& response) const;

  bool parsed = false;
  bool tool_calls = false;
  bool reasoning = false;  // so that the response holds only the constrained answer
};

// From the flags and the first rows. A job that resumes keeps its columns, whatever rows it now
// sees first: `earlier_settings` is the JSON of its settings, or empty for a new job.
ImpliedColumns ImplyColumns(const JobFacts& job, const RowPreview& preview,
                            std::string_view earlier_settings);

}  // namespace chorus
