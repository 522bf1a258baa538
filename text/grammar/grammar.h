// A set of texts that a response may be, before and after it is compiled for a vocabulary.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace chorus {

namespace grammars {
class Compiled;
}  // namespace grammars

struct GrammarSource {
  enum class Kind {
    kJsonSchema,     // JSON on one line, with ", " and ": ", and properties in the schema's order
    kRegex,          // matches the whole text
    kOneOf,          // a JSON list of strings
    kEbnf,           // GBNF with a rule `root`, or Lark with a rule `start`
    kStructuralTag,  // XGrammar's {"type": "structural_tag", "format": ...}
  };
  Kind kind;
  std::string text;
  bool may_start_with_space = false;  // one optional space first, for decoders that drop it
};

// Made by GrammarCompiler. Immutable, and safe to use from several threads.
class Grammar {
 public:
  explicit Grammar(std::unique_ptr<const grammars::Compiled> compiled);
  ~Grammar();

  // About how much memory it takes while it has no matcher.
  size_t bytes() const;

 private:
  friend class GrammarMatcher;
  std::unique_ptr<const grammars::Compiled> compiled_;
};

}  // namespace chorus
