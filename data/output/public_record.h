// Takes the local paths out of a job's record, for a card that may be published.
#pragma once

#include <map>
#include <string>

#include "util/json.h"

namespace chorus {

// Maps every name of each flag that takes a file or a folder to that flag's primary name.
using PathFlags = std::map<std::string, std::string>;

// `record` is that of OUTPUT.run.json, of any release. Files and folders keep their base names, in
// its command too, and Hub ids stay whole.
Json PublicRecord(Json record, const PathFlags& path_flags);

}  // namespace chorus
