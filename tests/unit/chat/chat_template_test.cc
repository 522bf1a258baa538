#include "text/chat/chat_template.h"

#include <thread>

#include "tests/support/matchers.h"
#include "util/status.h"

namespace chorus {
namespace {

class ChatTemplateTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::optional<ChatTemplate>> Load(const std::filesystem::path& file = {}) {
    return ChatTemplate::Load(folder_.path(), file, {{"bos_token", "<s>"}});
  }

  absl::StatusOr<std::string> Render(const Json& arguments = {}) {
    ASSIGN_OR_RETURN(const std::optional<ChatTemplate> loaded, Load());
    return loaded.value().Render({.messages = &messages_, .arguments = &arguments});
  }

  ScratchFolder folder_;
  Json messages_ = *ParseJson(R"([{"role": "user", "content": "Hi"}])");
};

TEST_F(ChatTemplateTest, AModelMayHaveNone) {
  EXPECT_FALSE(Load().value().has_value());
  folder_.Write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_FALSE(Load().value().has_value());
}

TEST_F(ChatTemplateTest, TheLegacyFileIsTheLastResort) {
  folder_.Write("chat_template.json", R"({"chat_template": "{{ bos_token }}legacy"})");
  EXPECT_EQ(Render().value(), "<s>legacy");
  folder_.Write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(Render().value(), "config");
}

TEST_F(ChatTemplateTest, DamagedFilesAreNamed) {
  for (const std::string_view entry : {"3", "[1]", R"([{"name": "default"}])", R"({"a": 1})"}) {
    folder_.Write("tokenizer_config.json", absl::StrCat(R"({"chat_template": )", entry, "}"));
    EXPECT_ERROR(Load(), "tokenizer_config.json: chat_template must be");
  }
  folder_.Write("special_tokens_map.json", R"({"bos_token": 1})");
  EXPECT_ERROR(LoadSpecialTokens(folder_.path()), "special_tokens_map.json: bos_token must be");
  EXPECT_ERROR(Load(folder_.path() / "missing.jinja"), "missing.jinja");
}

TEST_F(ChatTemplateTest, TheModelsOwnTemplateFailsOnlyWhenUsed) {
  const std::filesystem::path file = folder_.Write("chat_template.jinja", "\n{% if %}");
  EXPECT_OK(Load());
  EXPECT_ERROR(Render(), "chat_template.jinja, line 2");
  EXPECT_ERROR(Load(file), "chat_template.jinja, line 2");
}

TEST_F(ChatTemplateTest, RefusesBadArguments) {
  folder_.Write("chat_template.jinja", "a");
  EXPECT_ERROR(Render(3), "must be an object");
  EXPECT_ERROR(Render({{"messages", 1}}), "\"messages\" cannot be set");
  EXPECT_ERROR(Render({{"add_generation_prompt", "no"}}), "true or false");
}

TEST_F(ChatTemplateTest, RendersTenThousandMessagesOf64Megabytes) {
  folder_.Write("chat_template.jinja",
                "{% set ns = namespace(text='') %}{% for m in messages %}"
                "{% set ns.text = ns.text + m.content.split('</think>')[-1]|trim|tojson %}"
                "{% endfor %}{{ ns.text }}");
  const std::string content(6711, 'x');
  messages_ = Json::array_t(10'000, {{"role", "user"}, {"content", content + " "}});
  const absl::StatusOr<std::string> prompt = Render();
  ASSERT_OK(prompt);
  EXPECT_EQ(prompt->size(), messages_.size() * (content.size() + 2));
}

TEST_F(ChatTemplateTest, ThreadsShareOneTemplate) {
  folder_.Write("chat_template.jinja",
                "{% macro m(x) %}{{ 'n=' ~ x }}{% endmacro %}{{ bos_token + m(n) }}");
  const ChatTemplate shared = Load().value().value();
  std::vector<std::jthread> threads(4);
  for (size_t n = 0; n < threads.size(); ++n) {
    threads[n] = std::jthread([&, n] {
      const Json arguments = {{"n", n}};
      for (int i = 0; i < 1000; ++i) {
        ASSERT_EQ(shared.Render({.messages = &messages_, .arguments = &arguments}).value(),
                  absl::StrCat("<s>n=", n));
      }
    });
  }
}

}  // namespace
}  // namespace chorus
