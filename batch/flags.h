// What a job knows of the command's flags: which of them make it another job.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/output/public_record.h"
#include "util/json.h"

namespace chorus {

// What a flag does to a job's rows. Each flag declares it, and a job's fingerprint follows from
// that: a job goes on only if the flags of the first three kinds mean what they did when it began.
enum class Effect {
  // The fingerprint has its value under its name, with no further code.
  kShapesResults,
  // The fingerprint has what it comes to together with other flags and the model's defaults, which
  // SettingsRecord must then list.
  kShapesSettings,
  // It names or chooses a file or rows, which are compared by their content.
  kNamesContent,
  // Finished rows hold whatever it is. The command in run.json and in a dataset's card repeats it.
  kMayChange,
  // Likewise, but that command leaves it out.
  kThisRunOnly,
};

struct DeclaredFlag {
  Effect effect;
  Json given;  // null if it was not
};

struct JobFlags {
  std::map<std::string, DeclaredFlag> declared;  // by their first names, such as "--top-k"
  PathFlags take_paths;
  std::vector<std::string> to_repeat;  // the words that give the same rows; no paths or secrets
};

}  // namespace chorus
