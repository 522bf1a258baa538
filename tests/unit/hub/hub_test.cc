#include "hub/hub.h"

#include <random>

#include "absl/strings/str_replace.h"
#include "hub/http.h"
#include "hub/listing.h"
#include "hub/model_files.h"
#include "tests/support/matchers.h"

namespace chorus::hub {
namespace {

using ::testing::ElementsAre;
using ::testing::Key;
using ::testing::MatchesRegex;

std::string WithHashes(std::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"$SHA1", std::string(40, 'a')}, {"$SHA256", std::string(64, 'b')}});
}

std::string Page() {
  return WithHashes(R"([
    {"type": "directory", "oid": "$SHA1", "size": 0, "path": "onnx"},
    {"type": "file", "oid": "$SHA1", "size": 7, "path": "config.json"},
    {"type": "file", "oid": "$SHA1", "size": 7, "path": "a/../../b"},
    {"type": "file", "oid": "$SHA1", "size": 5000000000, "path": "w/model.safetensors",
     "lfs": {"oid": "$SHA256", "size": 5000000000}, "xetHash": "$SHA256"}])");
}

constexpr std::string_view kIndex =
    R"({"weight_map": {"a": "2.safetensors", "b": "w/1.safetensors", "c": "2.safetensors"}})";
constexpr std::string_view kLink =
    R"(<https://hub.test/t?cursor=1>; rel="prev", <https://hub.test/t?a=b,c&cursor=2>; rel="next")";

TEST(HubId, FollowsTheHubsRules) {
  for (const char* id : {"gpt2", "Qwen/Qwen3-4B-Instruct-2507", "a.b/c_d.1", "_a/b_"}) {
    EXPECT_TRUE(LooksLikeHubId(id)) << id;
  }
  for (const char* id : {"", "/a", "a/", "./a", "../a", "a/b/c", "~/a", "a b", "a--b", "a..b", "-a",
                         "a.", "a/b.git", "caf\xC3\xA9"}) {
    EXPECT_FALSE(LooksLikeHubId(id)) << id;
  }
  EXPECT_TRUE(LooksLikeHubId(std::string(96, 'a')));
  EXPECT_FALSE(LooksLikeHubId(std::string(97, 'a')));
}

TEST(Listing, PathsStayInsideTheirFolder) {
  for (const char* path : {"a", "a/b c.jinja", "..a", "refs/pr/1"}) EXPECT_TRUE(IsSafePath(path));
  for (const char* path : {"", "/a", "a/", "a//b", "..", "a/../b", "./a", "a\nb"}) {
    EXPECT_FALSE(IsSafePath(path)) << path;
  }
  EXPECT_FALSE(IsSafePath(std::string_view("..\0a", 4)));
}

TEST(Listing, NamesBlobsByTheirLfsHashOrGitId) {
  const absl::StatusOr<Listing> listing = ParseTreePage(Page());
  ASSERT_OK(listing);
  ASSERT_THAT(*listing, ElementsAre(Key("config.json"), Key("w/model.safetensors")));
  EXPECT_EQ(listing->at("config.json").etag(), std::string(40, 'a'));
  EXPECT_EQ(listing->at("w/model.safetensors").etag(), std::string(64, 'b'));
  EXPECT_EQ(listing->at("w/model.safetensors").size, 5'000'000'000);
  EXPECT_EQ(ParseCachedListing(FormatCachedListing(*listing)), listing);
}

TEST(Listing, RefusesBadEntries) {
  EXPECT_ERROR(ParseTreePage(R"([{"type": "file", "oid": "../x", "size": 1, "path": "a"}])"),
               "a has no valid checksum");
  EXPECT_ERROR(
      ParseTreePage(WithHashes(R"([{"type": "file", "oid": "$SHA1", "size": -1, "path": "a"}])")),
      "a has no valid size");
  EXPECT_ERROR(ParseCachedListing(R"({"format_version": 2, "files": {}})"), "not a list of files");
  EXPECT_ERROR(ParseCommit(R"({"sha": "../x"})"), "no valid commit");
}

TEST(ModelFiles, EachShardIsNamedOnce) {
  EXPECT_THAT(ParseShardNames(kIndex).value(), ElementsAre("2.safetensors", "w/1.safetensors"));
  EXPECT_ERROR(ParseShardNames(R"({"weight_map": {"a": "a.bin"}})"), "not a safetensors file");
  EXPECT_ERROR(ParseShardNames(R"({"weight_map": []})"), "no weight_map");
}

TEST(Http, HandlesUrls) {
  EXPECT_EQ(HostOf("https://user:p@ss@hub.test:8/path"), "hub.test:8");
  EXPECT_EQ(EscapeUrl("a/b c#\xC3\xA9", /*keep_slashes=*/true), "a/b%20c%23%C3%A9");
  EXPECT_EQ(EscapeUrl("refs/pr/1", /*keep_slashes=*/false), "refs%2Fpr%2F1");
  EXPECT_EQ(NextPageQuery(kLink), "a=b,c&cursor=2");
  EXPECT_EQ(NextPageQuery(""), "");
}

std::string Damage(std::string_view original, std::mt19937& random) {
  constexpr std::string_view kPieces[] = {"",   "../", "/", "*", "\"", "null",    "-",
                                          "[]", "<",   ">", "?", "1",  "\\u0000", "\xFF"};
  std::string text(original);
  for (unsigned edits = 1 + random() % 3; edits > 0; --edits) {
    const size_t at = random() % (text.size() + 1);
    const size_t length = random() % 4;
    text.replace(at, length, kPieces[random() % std::size(kPieces)]);
  }
  return text;
}

void ExpectInside(const std::string& name) {
  EXPECT_TRUE((std::filesystem::path("/cache") / name.c_str())
                  .lexically_normal()
                  .string()
                  .starts_with("/cache/"))
      << name;
}

TEST(HubParsers, DamagedInputGivesAnErrorOrSafeNames) {
  std::mt19937 random(1);
  const std::string page = Page();
  const std::string cached = FormatCachedListing(ParseTreePage(page).value());
  const std::string commit = WithHashes(R"({"sha": "$SHA1"})");
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    for (const auto& listing :
         {ParseTreePage(Damage(page, random)), ParseCachedListing(Damage(cached, random))}) {
      for (const auto& [name, file] : listing.value_or(Listing())) {
        ExpectInside(name);
        ExpectInside(file.etag());
        ++accepted;
      }
    }
    if (const auto shards = ParseShardNames(Damage(kIndex, random)); shards.ok()) {
      for (const std::string& name : *shards) ExpectInside(name);
    }
    if (const auto parsed = ParseCommit(Damage(commit, random)); parsed.ok()) {
      EXPECT_THAT(*parsed, MatchesRegex("[0-9a-f]{40}"));
    }
    EXPECT_EQ(NextPageQuery(Damage(kLink, random)).find_first_of("<>"), std::string::npos);
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace chorus::hub
