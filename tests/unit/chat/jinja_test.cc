// Limits, refusals and damaged templates. tests/e2e/test_chat_templates.py checks the language.
#include <random>

#include "absl/strings/str_split.h"
#include "tests/support/matchers.h"
#include "text/chat/jinja/budget.h"
#include "text/chat/jinja/template.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::jinja {
namespace {

absl::StatusOr<std::string> Render(std::string_view source, const Json& variables = {}) {
  ASSIGN_OR_RETURN(const Template compiled, Template::Compile("t.jinja", source, {}));
  return compiled.Render([&](std::string_view name) { return FindMember(variables, name); });
}

std::string Repeat(std::string_view text, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += text;
  return result;
}

// Sets ns.x to `start`, and then to `next` again and again.
std::string Iterated(std::string_view start, std::string_view next, int count) {
  return absl::StrCat("{% set ns = namespace(x=", start, ") %}{% for i in range(", count,
                      ") %}{% set ns.x = ", next, " %}{% endfor %}");
}

TEST(Jinja, RefusesByNameAndLine) {
  EXPECT_ERROR(Render("\n{% include 'x' %}"),
               "t.jinja, line 2: the tag 'include' is not supported");
  EXPECT_ERROR(Render("\n\n{{ 1|urlize }}"), "line 3: the filter 'urlize' is not supported");
  EXPECT_ERROR(Render("{{ 1\n is prime }}"), "line 2: the test 'prime' is not supported");
  EXPECT_ERROR(Render("{% if 1 -%}\n\n{{ 1|pprint }}{% endif %}"), "line 3: the filter 'pprint'");
  EXPECT_ERROR(Render("{#\n#}{{ 'a'.encode() }}"), "line 2: the method 'encode' is not supported");
  EXPECT_ERROR(Render("{{ [1]|map('nope')|list }}"), "the filter 'nope' is not supported");
  EXPECT_ERROR(Render("{{ cycler(1) }}"), "the function 'cycler' is not supported");
  EXPECT_ERROR(Render("{% for x in [] recursive %}{% endfor %}"), "a recursive loop");
  EXPECT_ERROR(Render("{{ 2 ** 64 }}"), "more than 64 bits");
  EXPECT_ERROR(Render("{{ {}.items }}"), "the uncalled function 'items'");
}

TEST(Jinja, ErrorsSayWhatIsWrong) {
  EXPECT_ERROR(Render("{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}"),
               "line 2: 'a' is undefined");
  EXPECT_ERROR(Render("{{ raise_exception('Roles must alternate') }}"), "Roles must alternate");
  EXPECT_ERROR(Render("{{ [].append(1) }}"), "'append' changes its object");
  EXPECT_ERROR(Render("{% for x in y %}"), "expected 'endfor'");
  EXPECT_ERROR(Render("a\xFF"), "not valid UTF-8");
}

TEST(Jinja, BoundsTheSyntax) {
  constexpr size_t kMany = 50'000;
  for (const auto& [open, close] : {std::pair("(", ")"),
                                    {"[", "]"},
                                    {"-", ""},
                                    {"not ", ""},
                                    {"f(", ")"},
                                    {"1 if 1 else ", ""}}) {
    EXPECT_ERROR(Render(absl::StrCat("{{ ", Repeat(open, kMany), "1", Repeat(close, kMany), " }}")),
                 "levels deep");
  }
  for (const std::string_view link : {"+1", ".a", "|e", "[0]", "()", " or 1", " if 1"}) {
    EXPECT_ERROR(Render(absl::StrCat("{{ a", Repeat(link, kMany), " }}")), "chains more than");
  }
  EXPECT_ERROR(Render(Repeat("{% if 1 %}", kMany)), "levels deep");
  EXPECT_ERROR(Render(absl::StrCat("{% set ", Repeat("(", kMany), Repeat(")", kMany), "%}")),
               "levels deep");
  EXPECT_ERROR(Render(std::string(kMaxSourceBytes + 1, 'a')), "at most");
  EXPECT_EQ(*Render(absl::StrCat("{% if 0 %}", Repeat("{% elif 0 %}", kMany), "{% endif %}a")),
            "a");
  EXPECT_EQ(*Render(absl::StrCat("{{ 0", Repeat("+1", 400), " }}")), "400");
}

TEST(Jinja, BoundsRecursion) {
  for (const std::string_view body :
       {"{{ m() }}", "{% for x in [1] if m() %}{% endfor %}", "{{ 1|default([{1: m()}]) }}",
        "{% call m() %}{% endcall %}{{ caller() }}"}) {
    EXPECT_ERROR(Render(absl::StrCat("{% macro m() %}", body, "{% endmacro %}{{ m() }}")),
                 "levels deep");
  }
  EXPECT_ERROR(Render("{% macro m(a=m()) %}{% endmacro %}{{ m() }}"), "levels deep");
  EXPECT_ERROR(Render("{{ ('a'|map(*(['map'] * 1000)))|list }}"), "levels deep");
  for (const std::string_view next : {"[ns.x]", "{1: ns.x}", "[ns.x].count", "[ns.x]|select"}) {
    EXPECT_ERROR(Render(Iterated("1", next, 1000)), "a value is nested more than");
  }
}

TEST(Jinja, BoundsWork) {
  EXPECT_ERROR(Render("{% set r = range(99999) %}{% for a in r %}{% for b in r %}"
                      "{% endfor %}{% endfor %}"),
               "too many steps");
  // A tree of 2^100 leaves that takes next to no memory.
  const std::string tree = Iterated("1", "(ns.x, ns.x)", 100);
  EXPECT_ERROR(Render(tree + "{{ ns.x }}"), "too many steps");
  EXPECT_ERROR(Render(tree + "{{ {ns.x: 1} }}"), "too many steps");
}

TEST(Jinja, BoundsMemory) {
  for (const std::string_view expression :
       {"'a' * 10**12", "[1] * 10**18", "'a'.center(10**15)", "'%999999999s' % 1",
        "[1]|tojson(indent=10**10)", "[1]|batch(10**12, 0)|list", "('a' * 10**7)|list"}) {
    EXPECT_ERROR(Render(absl::StrCat("{{ ", expression, " }}")), "too much memory") << expression;
  }
  EXPECT_ERROR(Render(Iterated("'a'", "ns.x ~ ns.x", 100)), "too much memory");
  EXPECT_ERROR(Render("{% set s = 'a' * 10**6 %}{% for i in range(9999) %}{{ s }}{% endfor %}"),
               "too much memory");
  EXPECT_EQ(*Render("{{ '' * 10**18 }}{{ [] * 10**18 }}"), "[]");
}

// A leak or a dangling pointer here shows under the sanitizers.
TEST(Jinja, SurvivesCyclesAndValuesThatOutliveTheirScope) {
  EXPECT_EQ(*Render("{% set a = namespace() %}{% set a.x = [a] %}{{ a.x[0].x|length }}"), "1");
  EXPECT_EQ(*Render(Iterated("1", "namespace(next=ns.x)", 100'000)), "");
  EXPECT_EQ(*Render("{% for x in [1] %}{{ loop.changed(loop) }}{% endfor %}"), "True");
  EXPECT_ERROR(Render("{% for x in [1] %}{{ loop.changed(loop) }}{{ a.b }}{% endfor %}"), "'a'");
  EXPECT_ERROR(Render("{% set a = namespace() %}{% for x in [1, 2] if x %}{% set a.x = loop %}"
                      "{% break %}{% endfor %}{{ a.x.index }}{{ a.x.last }}"),
               "a loop that has ended");
  EXPECT_ERROR(
      Render("{% set a = namespace() %}{% macro m(v) %}{% macro n() %}{{ v }}{% endmacro %}"
             "{% set a.f = n %}{% endmacro %}{{ m(1) }}{{ a.f() }}"),
      "has returned");
}

TEST(Jinja, DamagedTemplatesGiveAnErrorOrValidText) {
  const absl::StatusOr<std::string> snippets = ReadTextFile(CHORUS_SNIPPETS_FILE);
  ASSERT_OK(snippets);
  const Json variables = *ParseJson(R"({"n": 3, "s": " a b ", "u": "añ😀", "l": [1, 2, 3],
      "d": {"b": 1, "a": [null]}, "nested": [[1, "x"]], "people": [{"name": "b", "age": 4}]})");
  const std::vector<std::string> lines = absl::StrSplit(*snippets, '\n', absl::SkipEmpty());
  std::mt19937 random(1);
  int rendered = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string source = lines[random() % lines.size()];
    for (size_t edits = 1 + random() % 3; edits > 0; --edits) {
      const std::string& donor = lines[random() % lines.size()];
      const size_t at = random() % (source.size() + 1);
      const size_t removed = random() % 4;
      const size_t from = random() % donor.size();
      source.replace(at, removed, donor, from, random() % 4);
    }
    const absl::StatusOr<std::string> result = Render(source, variables);
    const std::string_view text = result.ok() ? *result : result.status().message();
    ASSERT_EQ(FindInvalidUtf8(text), std::string_view::npos) << source;
    ASSERT_TRUE(result.ok() || text.starts_with("t.jinja")) << source;
    rendered += result.ok() ? 1 : 0;
  }
  EXPECT_GT(rendered, 2000);
}

}  // namespace
}  // namespace chorus::jinja
