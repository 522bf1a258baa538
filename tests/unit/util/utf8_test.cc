#include "util/utf8.h"

#include <gtest/gtest.h>

#include <random>

#include "util/text_decoder.h"

namespace chorus {
namespace {

template <typename Char>
std::string Bytes(std::basic_string_view<Char> text, bool big_endian) {
  std::string bytes;
  for (const Char unit : text) {
    for (size_t i = 0; i < sizeof(Char); ++i) {
      bytes += static_cast<char>(unit >> (8 * (big_endian ? sizeof(Char) - 1 - i : i)));
    }
  }
  return bytes;
}

TEST(Utf8, RepairsAsTheUnicodeStandardRecommends) {
  EXPECT_EQ(RepairUtf8("a\xF1\x80\x80\xE1\x80\xC2z\x80"), "a\uFFFD\uFFFD\uFFFDz\uFFFD");
  EXPECT_EQ(RepairUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(FindInvalidUtf8("é\xC0\xAF"), 2);
}

TEST(Utf8, StripsWhatPythonStrips) {
  EXPECT_EQ(StripSpace("\u3000\x1c a b\u200b\u00a0\n"), "a b\u200b");
}

TEST(TextDecoder, GivesTheSameTextForEveryEncodingAndChunking) {
  // Each with the encoding that is named for it, which a byte-order mark overrules.
  std::vector<std::pair<std::string, std::string>> files = {
      {"hi é😀\n", ""}, {"\uFEFFhi é😀\n", "cp1252"}, {"hi \xA8\xA6\x94\x39\xFC\x36\n", "gb18030"}};
  for (const bool big_endian : {false, true}) {
    const std::string order = big_endian ? "be" : "le";
    files.emplace_back(Bytes(std::u16string_view(u"\uFEFFhi é😀\n"), big_endian), "");
    files.emplace_back(Bytes(std::u32string_view(U"\uFEFFhi é😀\n"), big_endian), "");
    files.emplace_back(Bytes(std::u16string_view(u"hi é😀\n"), big_endian), "utf-16" + order);
    files.emplace_back(Bytes(std::u32string_view(U"hi é😀\n"), big_endian), "utf-32" + order);
  }
  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    std::string_view rest = files[trial % files.size()].first;
    TextDecoder decoder(files[trial % files.size()].second);
    std::string text;
    while (!rest.empty()) {
      const std::string_view chunk = rest.substr(0, random() % 6);
      decoder.Append(chunk, text);
      rest.remove_prefix(chunk.size());
    }
    decoder.Finish(text);
    ASSERT_EQ(text, "hi é😀\n") << trial;
  }
}

}  // namespace
}  // namespace chorus
