// Between the types of the public header and those of the rest of chorus.
#pragma once

#include "library/chorus/llm.h"
#include "session/options.h"
#include "tasks.pb.h"
#include "tasks/row.h"

namespace chorus {

absl::Status CheckTimeout(const LLM::Options& options);
absl::StatusOr<SessionOptions> ToSessionOptions(const LLM::Options& options);

// Of the options that all ranks must have in common. Threads and memory may differ.
uint64_t DigestOfSharedOptions(const LLM::Options& options);

// The row that would give the command the same request. Bad text becomes the row's error.
Row ToRow(const LLM::Request& request);

LLM::Response ToResponse(const wire::Result& result);

}  // namespace chorus
