// Random regexes against PCRE2, and random grammars against a list of their short sentences.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <random>
#include <set>

#include "absl/strings/str_join.h"
#include "tests/unit/grammar/toy_grammars.h"

namespace chorus {
namespace {

const char* PickOne(std::mt19937& random, std::initializer_list<const char*> choices) {
  return std::data(choices)[random() % choices.size()];
}

std::string RandomRegex(std::mt19937& random, int depth) {
  std::string regex;
  for (int count = 1 + random() % 3; count > 0; --count) {
    if (depth > 0 && random() % 3 == 0) {
      regex += "(" + RandomRegex(random, depth - 1);
      if (random() % 2 == 0) regex += "|" + RandomRegex(random, depth - 1);
      regex += ")";
    } else {
      regex += PickOne(random, {"a", "a", "b", "é", " ", ".", "[ab]", "[^a]", "[a-zA-Z ]", "\\d",
                                "\\w", "\\W", "[é-€]", "\\n", "\"", "\\x00"});
    }
    regex += PickOne(
        random, {"", "", "", "*", "+", "?", "*?", "{2}", "{0,3}", "{2,}", "{1,}?", "??", "{0}"});
  }
  // XGrammar unrolls short repetitions, and counts long ones.
  return depth == 2 && random() % 4 == 0 ? regex + "(a|bb?){2,130}" : regex;
}

class Pcre2Reference {
 public:
  explicit Pcre2Reference(const std::string& regex) {
    const std::string whole = "(*ANYCRLF)(?:" + regex + ")\\z";
    int error = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.data()), whole.size(),
                              PCRE2_UTF | PCRE2_ANCHORED | PCRE2_NO_AUTO_POSSESS, &error, &offset,
                              nullptr));
  }

  bool Matches(std::string_view text) { return Run(text) >= 0; }
  bool CanStartWith(std::string_view text) {
    const int result = Run(text);
    EXPECT_GE(result, PCRE2_ERROR_PARTIAL);
    return result != PCRE2_ERROR_NOMATCH;
  }

 private:
  int Run(std::string_view text) {
    return pcre2_dfa_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                           PCRE2_PARTIAL_SOFT, data_.get(), nullptr, workspace_.data(),
                           workspace_.size());
  }

  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::vector<int> workspace_ = std::vector<int>(100'000);
};

TEST(RandomGrammars, RegexMasksAgreeWithPcre2AndWithAccept) {
  std::mt19937 random(1);
  GrammarCompiler compiler(ToyTokenizer(), ToyWidth());
  for (int round = 0; round < 150; ++round) {
    const std::string regex = RandomRegex(random, 2);
    SCOPED_TRACE(regex);
    const auto grammar = compiler.Compile({Kind::kRegex, regex});
    ASSERT_OK(grammar);
    GrammarMatcher matcher(*grammar);
    Pcre2Reference reference(regex);
    std::string text;
    for (int step = 0; step < 6 && text.size() < 20; ++step) {
      ASSERT_EQ(matcher.IsComplete(), reference.Matches(text)) << text;
      const std::vector<TokenId> allowed = AllowedIds(matcher);
      ASSERT_EQ(allowed, AcceptedIds(matcher)) << text;
      std::vector<TokenId> whole;  // PCRE2 takes no part of a character
      for (TokenId id = 1; id < std::ssize(ToyTexts()); ++id) {
        const std::string longer = text + ToyTexts()[id];
        if (FindInvalidUtf8(longer) != std::string::npos) continue;
        const bool is_allowed = std::ranges::binary_search(allowed, id);
        ASSERT_EQ(is_allowed, reference.CanStartWith(longer)) << longer;
        if (is_allowed) whole.push_back(id);
      }
      if (whole.empty()) break;
      const TokenId token = whole[random() % whole.size()];
      ASSERT_TRUE(matcher.Accept(token));
      text += ToyTexts()[token];
    }
  }
}

// A language, with each sentence cut to at most kKnownBytes. That makes it finite.
using Starts = std::set<std::string>;
constexpr size_t kKnownBytes = 6;

Starts Concatenate(const Starts& left, const Starts& right) {
  Starts result;
  for (const std::string& first : left) {
    for (const std::string& second : right) {
      result.insert((first + second).substr(0, kKnownBytes));
      if (first.size() == kKnownBytes) break;
    }
  }
  return result;
}

// Three rules over the letters a and b, with any kind of recursion.
class RandomEbnf {
 public:
  explicit RandomEbnf(std::mt19937& random) {
    constexpr std::pair<int, int> kCounts[] = {{1, 1}, {1, 1}, {1, 1}, {1, 1},  {1, 1}, {1, 1},
                                               {0, 1}, {2, 2}, {1, 3}, {0, -1}, {2, -1}};
    for (Rule& rule : rules_) {
      rule.resize(1 + random() % 3);
      for (std::vector<Part>& choice : rule) {
        choice.resize(random() % 4);
        for (Part& part : choice) {
          part.symbol = random() % std::size(kSymbols);
          std::tie(part.low, part.high) = kCounts[random() % std::size(kCounts)];
        }
      }
    }
  }

  std::string Text() const {
    std::string text;
    for (int index = 0; index < kRules; ++index) {
      std::vector<std::string> choices;
      for (const std::vector<Part>& choice : rules_[index]) {
        std::string& words = choices.emplace_back(choice.empty() ? "\"\"" : "");
        for (const auto [symbol, low, high] : choice) {
          absl::StrAppend(&words, " ", kSymbols[symbol]);
          if (low == 0 && high < 0) {
            words += "*";
          } else if (low != 1 || high != 1) {
            absl::StrAppend(&words, "{", low, ",", high < 0 ? "" : absl::StrCat(high), "}");
          }
        }
      }
      absl::StrAppend(&text, kSymbols[index], " ::= ", absl::StrJoin(choices, " | "), "\n");
    }
    return text;
  }

  // Applies the rules until that finds nothing new.
  Starts Language() const {
    std::vector<Starts> known = {{}, {}, {}, {"a"}, {"b"}, {"a"}, {"a", "b"}};
    for (std::vector<Starts> before; before != known;) {
      before = known;
      for (int index = 0; index < kRules; ++index) {
        for (const std::vector<Part>& choice : rules_[index]) {
          Starts all = {""};
          for (const Part& part : choice) all = Concatenate(all, Repeat(known[part.symbol], part));
          known[index].merge(all);
        }
      }
    }
    return known[0];
  }

 private:
  static constexpr int kRules = 3;
  static constexpr const char* kSymbols[] = {"root", "x", "y", "\"a\"", "\"b\"", "[a]", "[ab]"};
  struct Part {
    int symbol;
    int low;
    int high;  // or -1
  };
  using Rule = std::vector<std::vector<Part>>;

  static Starts Repeat(const Starts& once, const Part& part) {
    Starts result;
    Starts power = {""};
    for (int count = 0; count <= (part.high < 0 ? int{kKnownBytes} : part.high); ++count) {
      if (count > 0) power = Concatenate(power, once);
      if (count >= part.low) result.insert(power.begin(), power.end());
    }
    return result;
  }

  Rule rules_[kRules];
};

// A mask of the longer ones takes long in a very ambiguous grammar.
const int kShortTokens = ToyId(std::string(32, 'a'));

// Checks every text of a and b that extends `text`, which `matcher` has taken.
void CheckAllTexts(GrammarMatcher& matcher, const Starts& language, const std::string& text) {
  if (text.size() == kKnownBytes) return;
  ASSERT_EQ(matcher.IsComplete(), language.contains(text)) << text;
  if (text.size() == 2) {
    ASSERT_EQ(AllowedIds(matcher, kShortTokens), AcceptedIds(matcher)) << text;
  }
  for (const char* letter : {"a", "b"}) {
    const auto sentence = language.lower_bound(text + letter);
    const bool can_go_on = sentence != language.end() && sentence->starts_with(text + letter);
    ASSERT_EQ(matcher.AcceptText(letter), can_go_on) << text << letter;
    if (!can_go_on) continue;
    CheckAllTexts(matcher, language, text + letter);
    matcher.Rollback(1);
  }
}

TEST(RandomGrammars, EbnfTakesJustTheStartsOfItsSentences) {
  std::mt19937 random(2);
  GrammarCompiler compiler(ToyTokenizer(), kShortTokens);
  for (int round = 0; round < 120 && !HasFailure(); ++round) {
    const RandomEbnf ebnf(random);
    SCOPED_TRACE(ebnf.Text());
    const Starts language = ebnf.Language();
    const auto grammar = compiler.Compile({Kind::kEbnf, ebnf.Text()});
    if (language.empty()) {
      EXPECT_ERROR(grammar, "no text can match");
      continue;
    }
    ASSERT_OK(grammar);
    GrammarMatcher matcher(*grammar);
    CheckAllTexts(matcher, language, "");
  }
}

}  // namespace
}  // namespace chorus
