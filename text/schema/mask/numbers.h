// The schema that XGrammar gets for a number.
#pragma once

#include <optional>
#include <span>

#include "text/schema/mask/context.h"
#include "text/schema/node.h"

namespace chorus::schema {

// For the numbers of `types` that obey all of `nodes`; nothing if there is none. Where they are
// few, the result may be an `enum` of candidates, which the caller has to check.
std::optional<Json> NumberSchema(std::span<const Node* const> nodes, Types types,
                                 MaskContext& context);

}  // namespace chorus::schema
