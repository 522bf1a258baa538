// The grammar of a call's arguments, where they are written as in Python and the values are JSON.
#pragma once

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus::reply {

// A format of XGrammar's structural tags, for `(port="Brest", days=3)`. It has only the properties
// that `parameters`, as from JsonSchema::for_grammar, lists.
absl::StatusOr<Json> KeywordArgumentsFormat(const Json& parameters);

}  // namespace chorus::reply
