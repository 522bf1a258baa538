// The lines in which a job or a server says what it runs, and on what.
#pragma once

#include "session/options.h"
#include "session/setup.h"

namespace chorus {

// The dtype, and what is quantised.
std::string DescribeArithmetic(const ModelOptions& options, const ModelConfig& config);

// Needs only the sizes, so that a mistake shows before the weights load.
void PrintOpening(const SessionOptions& options, const SessionSetup& setup, Console& console);
void PrintLoaded(const SessionSetup& setup, double seconds, Console& console);

}  // namespace chorus
