// The settings that a job runs with, for its record and for its fingerprint.
#pragma once

#include "batch/job_facts.h"

namespace chorus {

// The member "settings" of OUTPUT.run.json.
Json SettingsRecord(const JobFacts& job);

// The settings that must be the same in every run of a job.
Json SettingsFingerprint(const JobFacts& job);

// Sets the options that decide which columns a reply fills, from a job's recorded settings.
void ApplyReplySettings(const Json& settings, TaskOptions& options);

}  // namespace chorus
