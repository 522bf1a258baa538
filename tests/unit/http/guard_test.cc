#include "server/http/guard.h"

#include <vector>

#include "tests/unit/http/fixture.h"

namespace chorus::http {
namespace {

// 0 if it passes.
int Verdict(std::vector<Field> fields, std::string_view key = "", std::string_view method = "POST",
            std::string_view path = "/generate") {
  const std::optional<Refusal> refusal = Guard({method, path, std::move(fields)}, key);
  return refusal ? refusal->status : 0;
}

TEST(Guard, WithoutAKeyTheHostMustBeThisMachine) {
  for (const char* host : {"localhost", "LocalHost:9", "127.0.0.1", "127.8.9.1:8000", "[::1]",
                           "[::1]:80", "[::ffff:127.0.0.1]:1"}) {
    EXPECT_EQ(Verdict({{"Host", host}}), 0) << host;
  }
  for (const char* host :
       {"", "example.com", "localhost.example.com", "127.0.0.1.example.com:80", "0.0.0.0:8000",
        "[::]", "128.0.0.1", "localhost:80@example.com", "example.com:localhost", "[localhost]",
        "[::1].example.com", "[::ffff:10.0.0.1]", "[", "]", "::1"}) {
    EXPECT_EQ(Verdict({{"hOST", host}}), 403) << host;
  }
  EXPECT_EQ(Verdict({{"Host", "node17:8000"}, {"Authorization", "Bearer k"}}, "k"), 0);
}

TEST(Guard, PagesAreRefusedEvenWithTheKey) {
  const std::vector<Field> marks = {
      {"Origin", "https://example.com"}, {"origin", "null"},
      {"Origin", "http://localhost"},    {"Origin", ""},
      {"Sec-Fetch-Site", "cross-site"},  {"sec-fetch-site", "same-site"},
      {"Sec-Fetch-Site", "same-origin"}, {"Sec-Purpose", "prefetch"}};
  for (const Field& mark : marks) {
    EXPECT_EQ(Verdict({mark}), 403) << mark.name << mark.value;
    EXPECT_EQ(Verdict({{"Authorization", "Bearer k"}, mark}, "k"), 403);
    EXPECT_EQ(Verdict({mark}, "k", "GET", "/health"), 403);
  }
}

TEST(Guard, AnImageInAnOlderBrowserIsRefused) {
  EXPECT_EQ(Verdict({{"Referer", "http://example.com/"}}, "", "GET"), 403);
  EXPECT_EQ(Verdict({{"Accept", "image/webp,*/*"}}, "", "GET"), 403);
}

TEST(Guard, ATypedAddressAndNodesFetchPass) {
  EXPECT_EQ(Verdict({{"Sec-Fetch-Site", "none"}, {"Accept", "text/html,image/webp"}}), 0);
  EXPECT_EQ(Verdict({{"sec-fetch-mode", "cors"}, {"Authorization", "Bearer unused"}}), 0);
}

TEST(Guard, TheKeyMustBeExact) {
  for (const char* value : {"Bearer secret", "bearer secret", "Bearer   secret"}) {
    EXPECT_EQ(Verdict({{"authorization", value}}, "secret"), 0) << value;
  }
  for (const char* value : {"", "Bearer", "Bearer ", "secret", "Basic secret", "Bearer secre",
                            "Bearer secrets", "Bearer secretsecret", "Bearer Secret"}) {
    EXPECT_EQ(Verdict({{"Authorization", value}}, "secret"), 401) << value;
  }
  EXPECT_EQ(Verdict({{"Authorization", "Bearer a"}, {"Authorization", "Bearer b"}}, "b"), 401);
}

TEST(Guard, OnlyAProbeNeedsNoKey) {
  EXPECT_EQ(Verdict({}, "k", "GET", "/health"), 0);
  EXPECT_EQ(Verdict({}, "k", "HEAD", "/health"), 0);
  EXPECT_EQ(Verdict({}, "k", "POST", "/health"), 401);
  EXPECT_EQ(Verdict({}, "k", "GET", "/health/../metrics"), 401);
  EXPECT_EQ(Verdict({}, "k", "GET", "/metrics"), 401);
  EXPECT_TRUE(Guard({.method = "GET", .path = "/health", .has_body = true}, "k"));
}

TEST_F(HttpTest, TheKeyIsCheckedBeforeTheBodyAndNeverEchoed) {
  options.api_key = "right-key";
  Reply reply = Ask(PostHeader(size_t{1} << 40, "Authorization: Bearer wrong-key\r\n"));
  EXPECT_EQ(reply.status, 401);
  EXPECT_EQ(reply.fields["www-authenticate"], "Bearer");
  EXPECT_THAT(reply.body, ::testing::Not(::testing::HasSubstr("-key")));
  EXPECT_EQ(Ask(PostOf("x", "Authorization: Bearer right-key\r\n")).body, "POST /echo x");
  EXPECT_EQ(Ask(Get("/health?verbose")).status, 200);
}

TEST_F(HttpTest, APreflightGetsNoPermission) {
  const Reply reply = Ask("OPTIONS / HTTP/1.1\r\nHost: localhost\r\nOrigin: null\r\n\r\n");
  EXPECT_EQ(reply.status, 403);
  for (const auto& [name, value] : reply.fields) EXPECT_FALSE(name.starts_with("access-control"));
}

TEST_F(HttpTest, AnAddressThatOthersCanReachNeedsAKey) {
  for (const char* host : {"0.0.0.0", "::", "0"}) {
    options.host = host;
    const absl::Status status = TryStart().status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << host;
    EXPECT_ERROR(status, "--api-key");
    EXPECT_ERROR(status, "CHORUS_API_KEY");
  }
}

TEST_F(HttpTest, AKeyThatNoHeaderCouldHoldIsRefused) {
  options.api_key = "secret\n";
  EXPECT_ERROR(TryStart(), "line breaks");
}

}  // namespace
}  // namespace chorus::http
