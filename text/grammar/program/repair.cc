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

// The digits of a number's exponent. XGrammar allows any, and most of those overflow a double.
constexpr const char* kExponentRule = "root ::= [0-2]? [0-9]? [0-9]";
constexpr int32_t kExponentClass[] = {0, 'e', 'e', 'E', 'E'};

// The classes by which we know XGrammar's own rules for those: whether it is negated, and ranges.
constexpr int32_t kCountedClass[] = {1, '"', '"', '\\', '\\', '\r', '\r', '\n', '\n'};
constexpr int32_t kEscapeClass[] = {0,   '"', '"', '\\', '\\', '/', '/', 'b', 'b',
                                    'f', 'f', 'n', 'n',  'r',  'r', 't', 't'};

class Repairer : public xgrammar::GrammarMutator {
 public:
  // `character` is the first of kStringRules in the grammar, and `exponent` is kExponentRule.
  Repairer(GrammarSource::Kind kind, int32_t character, int32_t exponent)
      : kind_(kind), character_(character), exponent_(exponent) {}

 private:
  int32_t VisitRegex(const GrammarExpr& expr) override {
    return builder_->AddRegex(WithSafeQuantifiers(base_grammar_->GetRegexString(expr)),
                              base_grammar_->GetRegexIsJSONString(expr));
  }

  int32_t VisitCharacterClass(const GrammarExpr& expr) override {
    return HasSchemas(kind_) && std::ranges::equal(expr, kCountedClass)
               ? builder_->AddRuleRef(character_)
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

  int32_t VisitSequence(const GrammarExpr& expr) override {
    if (!HasSchemas(kind_) || !IsExponent(expr))
      return xgrammar::GrammarMutator::VisitSequence(expr);
    return builder_->AddSequence(
        {VisitExpr(expr[0]), VisitExpr(expr[1]), builder_->AddRuleRef(exponent_)});
  }

  // An e, a sign, and digits.
  bool IsExponent(const GrammarExpr& sequence) const {
    if (sequence.size() != 3) return false;
    const GrammarExpr digits = base_grammar_->GetGrammarExpr(sequence[2]);
    return std::ranges::equal(base_grammar_->GetGrammarExpr(sequence[0]), kExponentClass) &&
           digits.type == GrammarExprType::kRepeat &&
           base_grammar_->GetRule(digits[0]).name.find("_digits") != std::string::npos;
  }

  GrammarSource::Kind kind_;
  int32_t character_;
  int32_t exponent_;
};

}  // namespace

xgrammar::Grammar Repair(const xgrammar::Grammar& grammar, GrammarSource::Kind kind) {
  static const xgrammar::Grammar kStrings = xgrammar::Grammar::FromEBNF(kStringRules);
  static const xgrammar::Grammar kExponent = xgrammar::Grammar::FromEBNF(kExponentRule);
  xgrammar::GrammarBuilder builder(grammar);
  const int32_t character = xgrammar::SubGrammarAdder::Apply(&builder, kStrings);
  const int32_t exponent = xgrammar::SubGrammarAdder::Apply(&builder, kExponent);
  return Repairer(kind, character, exponent).Apply(builder.Get(grammar->GetRootRuleId()));
}

}  // namespace chorus::grammars
