#include "runtime/util/utf8.h"

#include <gtest/gtest.h>

#include <random>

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
  std::vector<std::string> files = {"hi é😀\n", "\uFEFFhi é😀\n"};
  for (const bool big_endian : {false, true}) {
    for (const size_t skip_mark : {0, 1}) {
      files.push_back(Bytes(std::u16string_view(u"\uFEFFhi é😀\n").substr(skip_mark), big_endian));
      files.push_back(Bytes(std::u32string_view(U"\uFEFFhi é😀\n").substr(skip_mark), big_endian));
    }
  }
  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    std::string_view rest = files[trial % files.size()];
    TextDecoder decoder;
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
