// Makes BPE tables of a vocabulary in tiktoken's style, which has ranks and no merges.
#pragma once

#include <span>
#include <string>

#include "text/tokenizer/tokenizer_file.h"

namespace chorus::tokenization {

// `ranked` has each token's bytes, in order of rank. They get the next ids in `tables`. Two tokens
// that join to form a third merge at the third's rank.
void AddRankedTokens(std::span<const std::string> ranked, BpeTables& tables);

}  // namespace chorus::tokenization
