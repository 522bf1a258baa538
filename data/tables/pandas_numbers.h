// Works around the JSON parser of pandas, with which `datasets` decodes values of Arrow's JSON
// type.
#pragma once

#include <string>
#include <string_view>

namespace chorus {

// Whether valid `json` has a number whose whole part is beyond 64 bits, which that parser refuses.
bool HasHugeNumber(std::string_view json);

// That parser reads 0.3 as 0.30000000000000004, which would then be in a model's training text, but
// it reads 0.30 correctly. Appends valid `json` with such numbers in a spelling that it gets right,
// if there is one. Only zeros and the exponent change, so each is exactly the same number.
void AppendRespelled(std::string_view json, std::string& out);

}  // namespace chorus
