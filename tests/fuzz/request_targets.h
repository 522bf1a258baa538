// The targets for what a client sends to the server.
#pragma once

#include "tests/fuzz/targets.h"

namespace chorus::fuzz {

bool RunHttpRequest(std::string_view bytes);
Seeds HttpRequestSeeds();
bool RunOpenAiBody(std::string_view bytes);
Seeds OpenAiBodySeeds();

}  // namespace chorus::fuzz
