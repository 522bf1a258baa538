// What each kind of source means, and what is refused.
#include "tests/unit/grammar/toy_grammars.h"

namespace chorus {
namespace {

using Texts = std::vector<std::string>;
using namespace std::string_literals;

void ExpectLanguage(Kind kind, const std::string& source, const Texts& in, const Texts& out) {
  SCOPED_TRACE(source);
  const auto grammar = TryCompile(kind, source);
  ASSERT_OK(grammar);
  for (const std::string& text : in) EXPECT_TRUE(Matches(*grammar, text)) << text;
  for (const std::string& text : out) EXPECT_FALSE(Matches(*grammar, text)) << text;
}

void ExpectRefusal(Kind kind, const std::string& source, const std::string& reason) {
  const absl::Status status = TryCompile(kind, source).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << source << ": " << status;
  EXPECT_ERROR(status, reason) << source;
  EXPECT_THAT(status.message(), ::testing::Not(::testing::ContainsRegex(R"(\.cc|Check failed)")));
}

std::string Tag(std::string_view format) {
  return absl::StrCat(R"({"type": "structural_tag", "format": )", format, "}");
}

TEST(GrammarSources, JsonIsOnOneLineInTheSchemasOrder) {
  ExpectLanguage(Kind::kJsonSchema, R"({"type": "object", "required": ["z"], "properties":
      {"z": {"type": "array", "items": {"type": "integer"}, "maxItems": 2}, "a": {}}})",
                 {R"({"z": []})", R"({"z": [1, -2], "a": {"b": [null, 1.5], "c": "d"}})"},
                 {R"({"z":[]})", R"({"z": [1,2]})", R"({ "z": []})", R"({"z": []} )", "{}",
                  R"({"z": [1, 2, 3]})", R"({"a": 1, "z": []})", R"({"z": [], "other": 1})"});
}

TEST(GrammarSources, AnExponentStaysWithinADouble) {
  for (const std::string schema : {R"({"type": "number"})", "{}"}) {
    ExpectLanguage(Kind::kJsonSchema, schema, {"1e5", "-2.5E+12", "1e-299", "1e007", "12345"},
                   {"1e", "1e300", "1e1000"});
  }
}

TEST(GrammarSources, StringsAreAsRfc8259HasThem) {
  const Texts good = {R"("a\n\"\\\/")", R"("\u00e9\ud7ff\uE000")", R"("\ud83d\uDE00")",
                      "\"é€😀\x7F\""};
  const Texts bad = {"\"\t\"",
                     "\"\n\"",
                     "\"\0\""s,
                     R"("\x")",
                     R"("\u12")",
                     R"("\ud83d")",
                     R"("\ude00")",
                     R"("\ud83d\u0041")",
                     "\"\xED\xA0\x80\"",
                     "\"\xC0\x80\"",
                     "\"\xF4\x90\x80\x80\"",
                     "\"\xE2\x82\""};
  for (const std::string schema : {R"({"type": "string"})", R"({"type": "string", "maxLength": 9})",
                                   R"({"type": "string", "minLength": 1})", "{}"}) {
    ExpectLanguage(Kind::kJsonSchema, schema, good, bad);
    ExpectLanguage(Kind::kStructuralTag,
                   Tag(R"({"type": "json_schema", "json_schema": )" + schema + "}"), good, bad);
  }
}

TEST(GrammarSources, AStringsLengthIsInCharacters) {
  ExpectLanguage(Kind::kJsonSchema, R"({"type": "string", "minLength": 2, "maxLength": 3})",
                 {R"("€😀")", R"("\n\ud83d\ude00a")"},
                 {R"("€")", R"("\ud83d\ude00")", R"("abc\n")"});
  ExpectLanguage(Kind::kJsonSchema, R"({"type": "string", "maxLength": 1})", {R"("")", R"("\t")"},
                 {"\"\t\"", R"("ab")"});
  ExpectLanguage(Kind::kJsonSchema, R"({"type": "string", "minLength": 1, "maxLength": 1})",
                 {R"("a")", R"("\t")"}, {"\"\t\"", R"("")"});
}

TEST(GrammarSources, ARegexMatchesTheWholeText) {
  ExpectLanguage(Kind::kRegex, "^a+$|^b.$", {"aa", "b€"}, {"", "ab", "b\n", "b\r", "bcd"});
  ExpectLanguage(Kind::kRegex, R"([\^a][.$]\x41B\ \#\u{1F600}+)", {"^.AB #😀😀"}, {"b.AB #😀"});
  ExpectLanguage(Kind::kRegex, "(?i)(?P<word>ab){2,200}?", {"aBAb"}, {"ab", "aba"});
  ExpectLanguage(Kind::kRegex, "", {""}, {"a"});
}

TEST(GrammarSources, AnOptionalGroupIsAllThereOrNotAtAll) {
  ExpectLanguage(Kind::kRegex, "(ab+)?(c+d)?", {"", "abbccd"}, {"b", "c"});
  ExpectLanguage(Kind::kRegex, "(ab+|c){2,}", {"cc", "abbcab"}, {"c", "ccb"});
  ExpectLanguage(Kind::kEbnf, "start: /(ab+)?/", {"", "abb"}, {"b"});
  ExpectLanguage(Kind::kJsonSchema, R"({"type": "string", "pattern": "^[0-9](-[a-z]+)?$"})",
                 {R"("1")", R"("1-ab")"}, {R"("1ab")"});
}

TEST(GrammarSources, ARegexIsRefusedForWhatWouldBeIgnored) {
  for (const auto& [regex, reason] :
       std::vector<std::pair<std::string, std::string>>{{"a(?=b)b", "lookahead"},
                                                        {"(?!a).", "lookahead"},
                                                        {"(?<=a)b", "Lookbehind"},
                                                        {R"(a\b)", R"(\b)"},
                                                        {R"((a)\1)", R"(\1)"},
                                                        {R"(\p{L})", R"(\p)"},
                                                        {R"(\Aa)", R"(\A)"},
                                                        {R"([\h])", R"(\h)"},
                                                        {R"(\012)", "octal"},
                                                        {"a^b", "^ in the middle"},
                                                        {"(a$|b)c", "$ in the middle"},
                                                        {"[[:alpha:]]", "POSIX"},
                                                        {"a*+a", "possessive"},
                                                        {"(?s).", "(?s"},
                                                        {"..(a", "not closed"},
                                                        {"a{3,2}", "position 2"}}) {
    ExpectRefusal(Kind::kRegex, regex, reason);
  }
}

TEST(GrammarSources, ChoicesAreLiteral) {
  ExpectLanguage(Kind::kOneOf, R"(["yes", "yes!", "", "a|\"b\\", "\u0000é\ud83d\ude00", "yes"])",
                 {"yes", "yes!", "", "a|\"b\\", "\0é😀"s}, {"ye", "a", "yesyes"});
  for (const char* list : {"[]", "[1]", "{}", "[\"a\""})
    ExpectRefusal(Kind::kOneOf, list, "list of one or more strings");
}

TEST(GrammarSources, AGrammarIsGbnfOrLark) {
  const Texts in = {"1", "(1+22)+3"};
  const Texts out = {"", "1+", "(1"};
  ExpectLanguage(Kind::kEbnf, R"g(# sums: with brackets
root ::= root "+" term | term
term ::= [0-9]+ | "(" root ")")g",
                 in, out);
  ExpectLanguage(Kind::kEbnf, R"g(start: start "+" term | term  // not ::= here
term: NUMBER | "(" start ")" | "::="
NUMBER: /[0-9]+/)g",
                 in, out);
}

TEST(GrammarSources, BadGrammarsAreRefusedWithTheCause) {
  ExpectRefusal(Kind::kEbnf, "root ::= missing", "missing");
  ExpectRefusal(Kind::kEbnf, R"(main ::= "a")", "root");
  ExpectRefusal(Kind::kEbnf, R"(root ::= "a" root)", "no text can match");
  ExpectRefusal(Kind::kEbnf, "start: word\nword[max_tokens=3]: /a+/", "max_tokens");
  ExpectRefusal(Kind::kEbnf, "start: word \"b\"\nword[lazy]: /a+/", "lazy");
  ExpectRefusal(Kind::kEbnf, "start: /a(?=b)b/", "Lookahead");
  ExpectRefusal(Kind::kJsonSchema, "{", "JSON");
  ExpectRefusal(Kind::kJsonSchema, R"({"type": "text"})", "text");
  ExpectRefusal(Kind::kRegex, "\xFF", "not UTF-8");
  ExpectRefusal(Kind::kEbnf, "root ::= \"a\"\0 \"b\""s, "NUL");
  ExpectRefusal(Kind::kStructuralTag, Tag(R"({"type": "poem"})"), "poem");
  ExpectRefusal(Kind::kStructuralTag, Tag(R"({"type": "token", "token": "<x>"})"),
                "no token \"<x>\"");
  ExpectRefusal(Kind::kStructuralTag, Tag(R"({"type": "token", "token": 99999})"), "token 99999");
  ExpectRefusal(Kind::kStructuralTag, Tag(R"({"type": "any_tokens"})"), "any_tokens");
}

TEST(GrammarSources, OneSpaceMayComeFirstOnRequest) {
  GrammarCompiler compiler(ToyTokenizer(), ToyWidth());
  const auto grammar = compiler.Compile({Kind::kEbnf, R"(root ::= "a" root | "b")", true});
  ASSERT_OK(grammar);
  for (const char* text : {"ab", " ab"}) EXPECT_TRUE(Matches(*grammar, text)) << text;
  for (const char* text : {"  ab", "a b"}) EXPECT_FALSE(Matches(*grammar, text)) << text;
}

TEST(GrammarSources, AStructuralTagCanNameTokens) {
  const auto grammar = MustCompile(Kind::kStructuralTag, Tag(R"({"type": "tag",
      "begin": {"type": "token", "token": "<s>"}, "content": {"type": "any_text"},
      "end": "</s>"})"));
  GrammarMatcher matcher(grammar);
  EXPECT_THAT(AllowedIds(matcher), ::testing::ElementsAre(kToySpecial));
  EXPECT_FALSE(matcher.AcceptText("<s>"));
  EXPECT_EQ(matcher.ForcedText(), "");
  ASSERT_TRUE(matcher.Accept(kToySpecial));
  EXPECT_EQ(AllowedIds(matcher), AcceptedIds(matcher));
  EXPECT_FALSE(matcher.Accept(kToySpecial));
  EXPECT_FALSE(matcher.AcceptText("\xFF"));
  ASSERT_TRUE(matcher.AcceptText("any\n€</s>"));
  EXPECT_TRUE(matcher.IsComplete());
  EXPECT_THAT(AllowedIds(matcher), ::testing::IsEmpty());
}

}  // namespace
}  // namespace chorus
