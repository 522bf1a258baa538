#include "tasks/row_packer.h"

#include "tests/support/matchers.h"
#include "tests/unit/session/sample_models.h"

namespace chorus {
namespace {

using ::testing::ElementsAre;

class RowPackerTest : public testing::Test {
 protected:
  void SetUp() override { setup.text = *LoadTextTools({}, kLlama, console); }

  wire::Row Pack(TaskKind kind, std::string_view columns, bool is_request = false) {
    const TaskTools tools(options, setup, console);
    return RowPacker(kind, tools)
        .Pack({.columns = *ParseRowJson(columns), .is_request = is_request});
  }

  // The names of the columns whose values leave rank 0.
  std::vector<std::string> Sent(TaskKind kind, std::string_view columns) {
    std::vector<std::string> names;
    const wire::Row packed = Pack(kind, columns);
    for (const wire::Column& column : packed.columns()) {
      if (column.has_text() || column.has_cbor()) names.push_back(column.name());
    }
    return names;
  }

  Console console;
  SessionSetup setup;
  TaskOptions options;
};

constexpr std::string_view kWideRow = R"({"id": 1, "prompt": "a", "input": "b", "Question": "c",
    "question_meta": {}, "other_meta": {}, "system": "d", "documents": [], "continuation": "e",
    "choices": ["f"], "state": "g", "questions": {}, "image": "h"})";

TEST_F(RowPackerTest, SendsOnlyWhatTheTaskReads) {
  EXPECT_THAT(Sent(wire::kGenerate, kWideRow), ElementsAre("prompt"));
  EXPECT_THAT(Sent(wire::kLookahead, kWideRow), ElementsAre("prompt"));
  EXPECT_THAT(Sent(wire::kScore, kWideRow), ElementsAre("prompt", "continuation", "choices"));
  EXPECT_THAT(Sent(wire::kGenerate, R"({"messages": [{}], "text": "a", "System": "b", "id": 1})"),
              ElementsAre("messages", "System"));

  options.prompt.prompt_column = "question";
  EXPECT_THAT(Sent(wire::kGenerate, kWideRow), ElementsAre("Question", "question_meta"));
  options.prompt.prompt_column = "state";
  EXPECT_THAT(Sent(wire::kDecide, kWideRow), ElementsAre("state", "questions"));

  options.prompt = {.prompt_template = "t", .prompt_template_text = "{{ id }}{{ input }}"};
  EXPECT_THAT(Sent(wire::kGenerate, kWideRow), ElementsAre("id", "input"));
  options.prompt.prompt_template_text = "{{ row['image'] }}";
  EXPECT_EQ(Sent(wire::kGenerate, kWideRow).size(), ParseRowJson(kWideRow)->size());
}

TEST_F(RowPackerTest, ValuesArriveAsTheyWereParsed) {
  options.prompt = {.prompt_template = "t", .prompt_template_text = "{{ row }}"};
  const std::string columns =
      R"({"z":{"b":1.0,"a":[0.1,-3,1e+300,null]},"long":123456789012345678901234567890,"é":"\u0000"})";
  EXPECT_EQ(DumpJson(UnpackRow(Pack(wire::kGenerate, columns)).columns), columns);
}

TEST_F(RowPackerTest, ARequestTravelsAsItsPromptAndItsSettings) {
  const wire::Row packed = Pack(wire::kGenerate, R"({"custom_id": "private", "method": "POST",
      "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 3, "user": "private"}})",
                                /*is_request=*/true);
  const TaskRow row = UnpackRow(packed);
  EXPECT_EQ(DumpJson(row.columns), R"({"prompt":"a"})");
  EXPECT_EQ(row.sampling["max_new_tokens"], 3);
  EXPECT_THAT(packed.SerializeAsString(), testing::Not(testing::HasSubstr("private")));
}

}  // namespace
}  // namespace chorus
