// The sets of flags that several commands share. A set may depend on `options.command`.
#pragma once

#include "launch/options/flag_group.h"
#include "launch/options/options.h"

namespace chorus {

inline constexpr int kMaxTokens = 1 << 30;
inline constexpr int kMaxRanks = 1 << 15;

// In session_flags.cc.
void DeclareDevice(FlagGroup group, EngineOptions& engine);
void DeclareArithmetic(FlagGroup group, Options& options);
void DeclareQuantization(FlagGroup group, QuantizeOptions& quantize);
void DeclareTimeout(FlagGroup group, EngineOptions& engine);
void DeclareModel(FlagGroup group, Options& options);
void DeclareParallel(FlagGroup group, Options& options);
void DeclareKernels(FlagGroup& group, EngineOptions& engine);
void DeclareEngine(FlagGroup group, Options& options);

// In task_flags.cc.
void DeclareChatTemplate(FlagGroup group, Options& options);
void DeclareInput(FlagGroup group, Options& options);
void DeclareSampling(FlagGroup group, Options& options, Json& sampling);
void DeclareScore(FlagGroup group, Options& options);
void DeclareLookahead(FlagGroup group, ScoringOptions& scoring);
void DeclareQuestions(FlagGroup group, ScoringOptions& scoring);
void DeclareScoring(FlagGroup group, Options& options);
// How a reply is read.
void DeclareReplies(FlagGroup group, ResponseOptions& response);
void DeclareOutput(FlagGroup group, Options& options);

}  // namespace chorus
