// The command's flags as a job sees them, and which of them must stay the same to resume it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/output/public_record.h"
#include "util/json.h"

namespace chorus {

// How a flag affects a job's rows. Each flag declares this, and the job's fingerprint follows: a
// job resumes only if the flags of the first three kinds mean what they did when it began.
enum class Effect {
  // The flag's value enters the fingerprint automatically, under the flag's name.
  kShapesResults,
  // The fingerprint has the setting that results from this flag, other flags and the model's
  // defaults. SettledSettings in settings.cc must list that setting.
  kShapesSettings,
  // The flag selects a file or rows, which are compared by content rather than by name.
  kNamesContent,
  // May differ on resuming. The command recorded in run.json and in a dataset card includes it.
  kMayChange,
  // May differ on resuming, and is left out of the recorded command.
  kThisRunOnly,
};

struct DeclaredFlag {
  Effect effect;
  Json given;  // the flag's value; null if it was not given
};

struct JobFlags {
  std::map<std::string, DeclaredFlag> declared;  // by their first names, such as "--top-k"
  PathFlags path_flags;
  std::vector<std::string> to_repeat;  // flags that reproduce the rows; no paths or secrets
};

}  // namespace chorus
