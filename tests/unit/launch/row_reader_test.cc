#include "launch/input/row_reader.h"

#include <random>

#include "launch/output/json_row.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<std::vector<InputRow>> ReadRows(const std::string& name, std::string_view content) {
  const ScratchFolder folder;
  absl::StatusOr<RowReader> reader = RowReader::Open({.path = folder.Write(name, content)});
  if (!reader.ok()) return reader.status();
  std::vector<InputRow> rows;
  while (!reader->done()) {
    std::optional<InputRow> row = *reader->Next(std::chrono::milliseconds(0));
    if (row) rows.push_back(*std::move(row));
  }
  return rows;
}

std::vector<std::string> Prompts(const std::string& name, std::string_view content) {
  std::vector<std::string> prompts;
  for (const InputRow& row : ReadRows(name, content).value_or(std::vector<InputRow>())) {
    prompts.push_back(row.error.ok() ? row.columns.value("prompt", "") : "ERROR");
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
      ReadRows("in.txt", "one\n\ncaf\xE9\n" + std::string(kMaxLineBytes + 1, 'x') + "\r\nlast");
  ASSERT_EQ(rows->size(), 4);
  EXPECT_THAT((*rows)[1].place, HasSubstr("in.txt line 3"));
  EXPECT_ERROR((*rows)[1].error, "not UTF-8");
  EXPECT_ERROR((*rows)[2].error, "64 MiB");
  EXPECT_THAT((*rows)[3].place, HasSubstr("line 5"));
  EXPECT_EQ((*rows)[3].columns["prompt"], "last");
}

TEST(RowReader, RefusesFilesThatAreNotLines) {
  EXPECT_ERROR(ReadRows("in.json", "[\n {\"prompt\": \"a\"}\n]"), "JSON array");
  EXPECT_ERROR(ReadRows("in.jsonl", "{\n \"prompt\": \"a\"\n}"), "several lines");
  EXPECT_ERROR(ReadRows("in.jsonl", "\x1F\x8B\x08"), "gzip");
  EXPECT_ERROR(ReadRows("in.csv", "prompt\na\n"), "table");
  EXPECT_ERROR(ReadRows("in.txt", "\n \n"), "no rows");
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
