// Works out what makes a job the same as an earlier one, before its weights are loaded.
#pragma once

#include "batch/job_facts.h"
#include "batch/job_files.h"
#include "parallel/world.h"

namespace chorus {

// Collective, as the ranks share the hashing of the weights. `files` is null except on rank 0. The
// result is empty on other ranks and without a journal. JobFiles::Identify adds the input later.
absl::StatusOr<journal::JobIdentity> IdentifyJob(const JobFacts& job, const JobFiles* files,
                                                 World& world);

}  // namespace chorus
