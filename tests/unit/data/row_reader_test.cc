#include "data/input/row_reader.h"

#include <random>

#include "absl/strings/str_replace.h"
#include "data/output/json_row.h"
#include "data/path_pattern.h"
#include "tests/support/matchers.h"
#include "util/status.h"

namespace chorus {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::vector<InputRow>> ReadRows(const std::string& name, std::string_view content) {
  const ScratchFolder folder;
  Console console;
  absl::StatusOr<RowReader> reader =
      RowReader::Open({.path = folder.Write(name, content), .wanted_columns = {"prompt"}}, console);
  if (!reader.ok()) return reader.status();
  std::vector<InputRow> rows;
  while (!reader->done()) {
    ASSIGN_OR_RETURN(std::optional<InputRow> row, reader->Next(std::chrono::milliseconds(0)));
    if (row) rows.push_back(*std::move(row));
  }
  return rows;
}

std::vector<std::string> Prompts(const std::string& name, std::string_view content) {
  std::vector<std::string> prompts;
  for (const InputRow& row : ReadRows(name, content).value_or(std::vector<InputRow>())) {
    const Json* prompt = FindMember(row.columns, "prompt");
    prompts.push_back(!row.error.ok()     ? "ERROR"
                      : prompt != nullptr ? prompt->get<std::string>()
                                          : "");
  }
  return prompts;
}

TEST(RowReader, LineEndingsAndBlankLinesChangeNothing) {
  std::mt19937 random(10);
  const std::vector<std::string> endings = {"\n",   "\r\n",        "\r",
                                            "\n\n", "\r\n \t\r\n", "\n\xEF\xBB\xBF"};
  for (int trial = 0; trial < 30; ++trial) {
    std::vector<std::string> prompts;
    std::string content = trial % 2 == 0 ? "\xEF\xBB\xBF" : "";
    for (int row = 0; row < 3000; ++row) {  // past the preview, and several reads long
      prompts.push_back(" é" + std::string(random() % 100, 'x'));
      if (row > 0) content += endings[random() % endings.size()];
      content += random() % 2 == 0 ? prompts.back() : DumpJson({{"prompt", prompts.back()}});
    }
    ASSERT_EQ(Prompts("in.txt", content + (trial % 3 == 0 ? "" : "\r\n")), prompts);
  }
}

TEST(RowReader, AnObjectMayStartOnItsBracesLine) {
  EXPECT_THAT(Prompts("in.json", "{\"prompt\": \"a\",\r\n \"id\": 1}\n{\"prompt\": \"b\"}"),
              ElementsAre("a", "b"));
  EXPECT_THAT(Prompts("in.jsonl", "{\"prompt\": \"a\",\n{\"prompt\": \"b\"}"),
              ElementsAre("ERROR", "b"));
  EXPECT_THAT(Prompts("in.json", "[[1], [2]]"), ElementsAre("ERROR", "ERROR"));
}

TEST(RowReader, ARemarkBeforeAJsonDocumentIsRefused) {
  for (const std::string remark : {"```json\n", "// exported\r\n# today\n"})
    EXPECT_ERROR(ReadRows("in.json", remark + "[\n{\"prompt\": \"a\"}\n]").status(),
                 "before its JSON");
  EXPECT_THAT(Prompts("in.json", "# b\n{\"prompt\": \"a\"}"), ElementsAre("ERROR", "a"));
}

TEST(RowReader, ABrokenObjectIsAPromptOnlyInAFileWithoutJsonRows) {
  EXPECT_THAT(Prompts("in.txt", "{name} is\nplain\n"), ElementsAre("{name} is", "plain"));
  EXPECT_THAT(Prompts("in.jsonl", "{name} is\nplain\n"), ElementsAre("ERROR", "plain"));
  EXPECT_THAT(Prompts("in.txt", "{\"prompt\": \"cut\nplain\n{\"prompt\": \"a\"}\n{x"),
              ElementsAre("ERROR", "plain", "a", "ERROR"));
  EXPECT_THAT(Prompts("in.txt", "[INST] hi\n42\n\"quoted\""),
              ElementsAre("[INST] hi", "42", "\"quoted\""));
}

TEST(RowReader, BadLinesAreErrorRowsThatKnowTheirPlace) {
  const auto rows =
      ReadRows("in.txt", "oné\n\ncaf\xE9\n" + std::string(kMaxRowBytes + 1, 'x') + "\r\nlast");
  ASSERT_EQ(rows->size(), 4);
  EXPECT_THAT((*rows)[1].origin, HasSubstr("in.txt line 3"));
  EXPECT_ERROR((*rows)[1].error, "not UTF-8");
  EXPECT_ERROR((*rows)[2].error, "64 MiB");
  EXPECT_THAT((*rows)[3].origin, HasSubstr("line 5"));
  EXPECT_EQ((*rows)[3].columns["prompt"], "last");
}

TEST(RowReader, RefusesFilesThatAreCutOrNoText) {
  EXPECT_ERROR(ReadRows("in.json", "[\n {\"prompt\": \"a\"},\n"), "line 3: the file ends before");
  EXPECT_ERROR(ReadRows("in.json", "[{\"prompt\": \"a\"},\n{\"prompt\": \"b]"), "line 2");
  EXPECT_ERROR(ReadRows("in.jsonl", "[{\"role\": 1}]\n[{\"role\": 2}]"), "after the end");
  EXPECT_ERROR(ReadRows("in.jsonl", "\x1F\x8B\x08"), "cut short");
  EXPECT_ERROR(ReadRows("in.csv", "\xD0\xCF\x11\xE0"), "save it as CSV");
  EXPECT_ERROR(ReadRows("in.jsonl", "version https://git-lfs.github.com/spec/v1\n"), "git lfs");
  EXPECT_ERROR(ReadRows("in.txt", "\n \n"), "no rows");
  EXPECT_ERROR(ReadRows("in.csv", "id,prompt\n"), "no rows");
}

TEST(RowReader, NoEncodingIsGuessed) {
  EXPECT_THAT(Prompts("in.txt", "caf\xE9\né"), ElementsAre("ERROR", "é"));
  EXPECT_ERROR(ReadRows("in.csv", "n\xB0;prompt\n1;a\n"), "line 1: not UTF-8");
  EXPECT_ERROR(ReadRows("in.txt", std::string("a\0b\0", 4)), "--encoding");
}

std::string RandomText(std::mt19937& random) {
  const std::vector<std::string> pieces = {"a", "é", " ",  ",",  ";",  "\t", "|", "\"",
                                           "]", "}", "\n", "\r", "\\", "[",  "{", "prompt"};
  std::string text = "x";
  for (int i = random() % 60; i > 0; --i) text += pieces[random() % pieces.size()];
  return text;
}

TEST(RowReader, AJsonArrayGivesItsValuesHoweverItIsLaidOut) {
  std::mt19937 random(12);
  for (const int indent : {-1, 0, 2}) {
    std::vector<std::string> prompts;
    Json array = Json::array();
    for (int row = 0; row < 3000; ++row) {
      prompts.push_back(RandomText(random));
      array.push_back(row % 5 == 4
                          ? Json(prompts.back())
                          : Json{{"x", {{1, {}}, RandomText(random)}}, {"prompt", prompts.back()}});
    }
    ASSERT_EQ(Prompts("in.json", DumpJson(array, indent)), prompts);
  }
  EXPECT_THAT(Prompts("in.json", R"([{"prompt": "a"}, 7, {"prompt": oops}, {"prompt": "b"},])"),
              ElementsAre("a", "ERROR", "ERROR", "b"));
  EXPECT_THAT(Prompts("in.txt", "{\r\n \"prompt\": \"a\"\r\n}\r\n{\r\n \"prompt\": \"b\"\r\n}"),
              ElementsAre("a", "b"));
}

TEST(RowReader, CsvGivesItsCellsWithAnySeparatorTitleAndLineEnding) {
  std::mt19937 random(13);
  for (int trial = 0; trial < 60; ++trial) {
    const std::string separator(1, ",;\t|"[trial % 4]);
    const std::string ending = std::vector{"\n", "\r\n", "\r"}[trial % 3];
    std::string content =
        trial % 5 < 2 ? ""
                      : absl::StrCat("My prompts", trial % 2 == 0 ? separator : "", ending, ending);
    absl::StrAppend(&content, "id", separator, trial % 7 == 0 ? " PROMPT " : "prompt", separator,
                    "note");
    std::vector<std::string> prompts;
    for (int row = 0; row < (trial < 10 ? 3000 : 3); ++row) {
      // In TSV, a cell whose lines each have a row's number of tabs is ambiguous.
      prompts.push_back(RandomText(random) + (separator == "\t" ? "\nno tab\n" : ""));
      if (random() % 9 == 0) absl::StrAppend(&content, ending, separator, separator, ending);
      absl::StrAppend(&content, ending, row, separator, "\"",
                      absl::StrReplaceAll(prompts.back(), {{"\"", "\"\""}}), "\"", separator);
    }
    ASSERT_EQ(Prompts("in.csv", content + (trial % 2 == 0 ? ending : "")), prompts) << trial;
  }
}

TEST(RowReader, CsvThatIsTypedByHand) {
  EXPECT_THAT(Prompts("in.csv", "prompt\nHello, you\nHi, there\n\"Yes\", she said\n"),
              ElementsAre("Hello, you", "Hi, there", "\"Yes\", she said"));
  EXPECT_THAT(Prompts("in.csv", "id, prompt\n1, \"a, b\"\n2, c\n"), ElementsAre("a, b", "c"));
  EXPECT_THAT(Prompts("in.csv", "sep=;\nid;prompt\n1;a,b\nid;prompt\n2;c\n"),
              ElementsAre("a,b", "c"));
  EXPECT_THAT(Prompts("in.tsv", "id\tprompt\n1\t\"a\" b\n2\t\"c\n"), ElementsAre("\"a\" b", "\"c"));
  EXPECT_THAT(Prompts("in.csv", "id,prompt\n1,a,b\n2,\"open\n3,\"c\"\n4,\"cut"),
              ElementsAre("ERROR", "ERROR", "c", "ERROR"));
  const auto rows = ReadRows("in.csv", ",a,a,prompt,\n0,007,,\"x\ny\"\n1,2,3,z\n");
  EXPECT_EQ((*rows)[0].text, R"({"Unnamed: 0":"0","a":"007","a.1":"","prompt":"x\ny"})");
  EXPECT_THAT((*rows)[1].origin, HasSubstr("line 4"));
  // A cell that happens to have the wanted name makes no header.
  EXPECT_EQ((*ReadRows("in.csv", "id,kind\n1,prompt\n2,other\n"))[0].text,
            R"({"id":"1","kind":"prompt"})");
}

TEST(PathPattern, MatchesAsAShellDoes) {
  EXPECT_TRUE(MatchesPattern("./data/train-*", "data/train-0.parquet"));
  EXPECT_TRUE(MatchesPattern("**/*.csv", "a.csv"));
  EXPECT_TRUE(MatchesPattern("a/**", "a/b/c"));
  EXPECT_FALSE(MatchesPattern("*.csv", "a/b.csv"));
  EXPECT_FALSE(MatchesPattern("a/**/[0-9].csv", "b/a/1.csv"));
}

TEST(RowReader, AnyBytesComeOutAsValidJsonRows) {
  std::mt19937 random(11);
  const std::string alphabet("{}[]\",:\\ \n\r\0\xFF\xC3r", 15);
  const std::vector<std::string> replaced = {"r"};
  for (int trial = 0; trial < 3000; ++trial) {
    std::string content = R"({"a": "\"},", "r": {"r": [1, 2]}, "\u0072": 3, "b": 1e2})";
    for (int edit = 0; edit < trial % 4; ++edit)
      content[random() % content.size()] = alphabet[random() % alphabet.size()];
    for (const InputRow& row : ReadRows("in.jsonl", content).value_or(std::vector<InputRow>())) {
      JsonObjectText object(row, replaced);
      object.AddText("r", "new");
      Json expected = row.columns;
      expected.erase("r");
      expected["r"] = "new";
      ASSERT_EQ(Json::parse(std::move(object).Close()), expected) << content;
    }
  }
}

}  // namespace
}  // namespace chorus
