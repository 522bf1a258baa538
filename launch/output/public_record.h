// Takes the local paths out of a job's record, for a card that may be published.
#pragma once

#include "util/json.h"

namespace chorus {

// `record` is that of OUTPUT.run.json, of any release. Files and folders keep their base names, in
// its command too, and Hub ids stay whole.
Json PublicRecord(Json record);

}  // namespace chorus
