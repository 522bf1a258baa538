// The settings that a job runs with, for its record and for its fingerprint.
#pragma once

#include "batch/job_facts.h"

namespace chorus {

// The member "settings" of OUTPUT.run.json.
Json SettingsRecord(const JobFacts& job);

// Those that every run of a job must share.
Json SettingsFingerprint(const JobFacts& job);

}  // namespace chorus
