// Compiles grammars for one vocabulary, with XGrammar in child processes.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "text/grammar/grammar.h"
#include "text/grammar/limits.h"
#include "text/tokenizer/tokenizer.h"

namespace chorus {

class GrammarCompiler {
 public:
  // Cheap: the first Compile prepares the vocabulary. `tokenizer` must outlive this, and need not
  // outlive the grammars. `vocab_size` is the width of the model's logits, which may be above or
  // below the tokenizer's. Special tokens match no text, only a structural tag's token formats.
  GrammarCompiler(const Tokenizer& tokenizer, int vocab_size, grammars::CompileLimits limits = {});
  ~GrammarCompiler();

  // Blocks. Several threads may call it at once. It keeps no results, so the caller should.
  // kInvalidArgument is the grammar's fault, and includes the limits of limits.h. Any other error
  // is the installation's or the machine's, and another run may not have it.
  absl::StatusOr<std::shared_ptr<const Grammar>> Compile(const GrammarSource& source);

  // Makes the calls in progress, and later ones, return kCancelled at once.
  void Abort();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace chorus
