// Follows one sequence through a grammar, and says which tokens may come next.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "text/grammar/grammar.h"
#include "text/token.h"

namespace chorus {

// For one thread at a time. It takes only valid UTF-8, of which the last character may be
// unfinished.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(std::shared_ptr<const Grammar> grammar);
  GrammarMatcher(GrammarMatcher&&) noexcept;
  GrammarMatcher& operator=(GrammarMatcher&&) noexcept;
  ~GrammarMatcher();

  // Each is one step, or returns false and changes nothing.
  bool Accept(TokenId token);
  bool AcceptText(std::string_view text);
  void Rollback(int steps);

  // Whether the text so far is a whole sentence. More may still be allowed.
  bool IsComplete() const;

  // Sets bit (id % 32) of word (id / 32) if Accept(id) would succeed, and clears it otherwise.
  // `mask` has (vocab_size + 31) / 32 words. End tokens are the caller's to add.
  // Returns false, with no bit set, if the grammar can read the text in too many ways to go on.
  bool FillMask(std::span<uint32_t> mask);

  // Up to 256 bytes of what must come next, if anything must. Always whole characters.
  std::string ForcedText();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace chorus
