#include "text/grammar/program/repair.h"

#include <grammar_builder.h>
#include <grammar_functor.h>

#include <algorithm>

#include "text/grammar/program/regex.h"

namespace chorus::grammars {
namespace {

// A character of a JSON string, and then what follows its backslash.
constexpr const char* kStringRules = R"(
root ::= [^"\\\x00-\x1F] | "\\" json_escape
json_escape ::= ["\\/bfnrt] | "u" ([0-9a-cA-CefEF] json_hex | [dD] [0-7]) json_hex json_hex |
  "u" [dD] [89abAB] json_hex json_hex "\\u" [dD] [c-fC-F] json_hex json_hex
json_hex ::= [0-9a-fA-F]
)";

// The classes by which we know XGrammar's own rules for those: whether it is negated, and ranges.
constexpr int32_t kCountedClass[] = {1, '"', '"', '\\', '\\', '\r', '\r', '\n', '\n'};
constexpr int32_t kEscapeClass[] = {0,   '"', '"', '\\', '\\', '/', '/', 'b', 'b',
                                    'f', 'f', 'n', 'n',  'r',  'r', 't', 't'};

class Repairer : public xgrammar::GrammarMutator {
 public:
  // `character` is the first of kStringRules in the grammar.
  Repairer(GrammarSource::Kind kind, int32_t character) : kind_(kind), character_(character) {}

 private:
  int32_t VisitRegex(const GrammarExpr& expr) override {
    return builder_->AddRegex(WithSafeQuantifiers(base_grammar_->GetRegexString(expr)),
                              base_grammar_->GetRegexIsJSONString(expr));
  }

  int32_t VisitCharacterClass(const GrammarExpr& expr) override {
    // A structural tag may also hold a user's grammar, which may have the same class.
    const bool is_json =
        kind_ == GrammarSource::Kind::kJsonSchema ||
        (HasSchemas(kind_) && cur_rule_name_.find("_characters") != std::string::npos);
    return is_json && std::ranges::equal(expr, kCountedClass) ? builder_->AddRuleRef(character_)
                                                              : VisitElement(expr);
  }

  int32_t VisitChoices(const GrammarExpr& expr) override {
    if (HasSchemas(kind_) && cur_rule_name_.starts_with("basic_escape") && expr.size() == 2) {
      const GrammarExpr first = base_grammar_->GetGrammarExpr(expr[0]);
      if (first.size() == 1 &&
          std::ranges::equal(base_grammar_->GetGrammarExpr(first[0]), kEscapeClass))
        return VisitExpr(base_grammar_->GetRule(character_ + 1).body_expr_id);
    }
    return xgrammar::GrammarMutator::VisitChoices(expr);
  }

  GrammarSource::Kind kind_;
  int32_t character_;
};

}  // namespace

xgrammar::Grammar Repair(const xgrammar::Grammar& grammar, GrammarSource::Kind kind) {
  static const xgrammar::Grammar kStrings = xgrammar::Grammar::FromEBNF(kStringRules);
  xgrammar::GrammarBuilder builder(grammar);
  const int32_t character = xgrammar::SubGrammarAdder::Apply(&builder, kStrings);
  return Repairer(kind, character).Apply(builder.Get(grammar->GetRootRuleId()));
}

}  // namespace chorus::grammars
