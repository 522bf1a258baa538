// Requests and responses, in every form that HTTP/1.1 gives them.
#include <random>
#include <vector>

#include "server/http/request_reader.h"
#include "tests/unit/http/fixture.h"

namespace chorus::http {
namespace {

constexpr std::string_view kEvents = "data: one\n\ndata: two\ndata: lines\n\n";
constexpr std::string_view kChunkedPost =
    "POST /echo HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    "3\r\nabc\r\nA;name=value\r\n0123456789\r\n0\r\nTrailer: x\r\n\r\n";

TEST_F(HttpTest, AConnectionServesManyRequests) {
  Mailbox<int> statuses;
  options.on_response = [&](int status) { statuses.Put(status); };
  Client client(url());
  Reply reply = client.Ask(Get("/a/b?c=d"));
  EXPECT_EQ(reply.body, "GET /a/b ");
  EXPECT_EQ(reply.fields["content-type"], "text/plain");
  EXPECT_EQ(reply.fields["x-content-type-options"], "nosniff");
  EXPECT_EQ(client.Ask(Get("/a%2Fb%2f%zz%4")).body, "GET /a/b/%zz%4 ");
  const std::string large(5 << 20, 'x');
  EXPECT_TRUE(client.Ask(PostOf(large)).body == "POST /echo " + large);
  EXPECT_EQ(client.Ask(Get("/events")).body, kEvents);
  EXPECT_EQ(client.Ask("nonsense\r\n").status, 400);
  EXPECT_EQ(client.ReadToEnd(), "");
  for (const int status : {200, 200, 200, 200, 400}) EXPECT_EQ(statuses.Take(), status);
  running.reset();
}

TEST_F(HttpTest, ABodyMayComeInChunksAndByteByByte) {
  Client client(url());
  EXPECT_EQ(client.Ask(kChunkedPost).body, "POST /echo abc0123456789");
  for (const char byte : kChunkedPost) {
    client.Send({&byte, 1});
    OnLoop([] {});
  }
  EXPECT_EQ(client.Read().body, "POST /echo abc0123456789");
}

TEST_F(HttpTest, AClientThatAsksIsToldToContinueOrNot) {
  Client client(url());
  EXPECT_EQ(client.Ask(PostHeader(2, "Expect: 100-continue\r\n")).status, 100);
  EXPECT_EQ(client.Ask("hi").body, "POST /echo hi");
  EXPECT_EQ(client.Ask(PostHeader(1 << 30, "Expect: 100-continue\r\n")).status, 413);
}

TEST_F(HttpTest, HeadGetsNoBody) {
  Client client(url());
  client.Send("HEAD /x HTTP/1.1\r\nHost: localhost\r\n\r\n");
  EXPECT_EQ(client.ReadHeader().fields["content-length"], "8");
  client.Send("HEAD /events HTTP/1.1\r\nHost: localhost\r\n\r\n");
  EXPECT_EQ(client.ReadHeader().status, 200);
  client.Send("HEAD /x HTTP/1.1\r\nHost: example.com\r\n\r\n");
  EXPECT_EQ(client.ReadHeader().status, 403);
  EXPECT_EQ(client.ReadToEnd(), "");
}

TEST_F(HttpTest, Http10KeepsAliveOnlyIfAskedAndGetsNoChunks) {
  Client once(url());
  EXPECT_EQ(once.Ask("GET /x HTTP/1.0\r\n\r\n").fields["connection"], "close");
  EXPECT_EQ(once.ReadToEnd(), "");

  Client client(url());
  EXPECT_EQ(client.Ask("GET /x HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").body, "GET /x ");
  const Reply reply = client.Ask("GET /events HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  EXPECT_FALSE(reply.fields.contains("transfer-encoding"));
  EXPECT_EQ(reply.body, kEvents);
}

TEST_F(HttpTest, PipelinedRequestsAreAnsweredInOrder) {
  Client client(url());
  const std::string large(100'000, 'x');
  client.Send(Get("/hold") + PostOf("a") + "\r\n" + Get("/events") + PostOf(large));
  const auto exchange = held.Take();
  OnLoop([&] { exchange->Respond(503, "text/plain", "first"); });
  Reply first = client.Read();
  EXPECT_EQ(first.body, "first");
  EXPECT_EQ(first.fields["retry-after"], "1");
  EXPECT_EQ(client.Read().body, "POST /echo a");
  EXPECT_EQ(client.Read().body, kEvents);
  EXPECT_TRUE(client.Read().body == "POST /echo " + large);
}

TEST_F(HttpTest, EachEventLeavesBeforeTheNextExists) {
  Client client(url());
  client.Send(Get("/hold"));
  const auto exchange = held.Take();
  OnLoop([&] { exchange->SendEvent("1"); });
  EXPECT_THAT(client.ReadHeader().fields["content-type"],
              ::testing::StartsWith("text/event-stream"));
  EXPECT_EQ(client.ReadChunk(), "data: 1\n\n");
  OnLoop([&] { exchange->Respond(500, "application/json", "{}"); });
  EXPECT_EQ(client.ReadChunk(), "data: {}\n\n");
  EXPECT_EQ(client.ReadChunk(), "");

  // An exchange that has ended cannot write into the next response.
  client.Send(Get("/hold"));
  const auto next = held.Take();
  OnLoop([&] {
    exchange->SendEvent("late");
    next->EndEvents();
  });
  const Reply reply = client.Read();
  EXPECT_TRUE(reply.status == 200 && reply.complete && reply.body.empty());
}

TEST_F(HttpTest, BadRequestsGetTheirStatusInTheOwnersForm) {
  const std::string post = "POST / HTTP/1.1\r\nHost: localhost\r\n";
  const std::vector<std::pair<int, std::string>> cases = {
      {400, "\x16\x03\x01 a TLS greeting"},
      {400, "PRI * HTTP/2.0\r\n\r\n"},
      {400, "GET / HTTP/1.1\r\n\r\n"},
      {400, Get("/", "Host: localhost\r\n")},
      {400, Get("no-slash")},
      {400, post + "Content-Length: -1\r\n\r\n"},
      {400, PostOf("ab", "Content-Length: 1\r\n")},
      {400, PostOf("0\r\n\r\n", "Transfer-Encoding: chunked\r\n")},
      {400, post + "Transfer-Encoding: chunked\r\n\r\nxyz\r\n"},
      {415, PostOf("x", "Content-Encoding: gzip\r\n")},
      {415, post + "Transfer-Encoding: gzip\r\n\r\n"},
      {415, post + "Transfer-Encoding: gzip, chunked\r\n\r\n"},
      {417, PostOf("x", "Expect: more\r\n")},
      {431, Get("/", "Cookie: " + std::string(100'000, 'x') + "\r\n")},
      {431, Get("/" + std::string(100'000, 'x'))}};
  for (const auto& [status, request] : cases) {
    Reply reply = Ask(request);
    EXPECT_EQ(reply.status, status) << request.substr(0, 200);
    EXPECT_THAT(reply.body, ::testing::StartsWith(absl::StrCat("error ", status, ": ")));
    EXPECT_EQ(reply.fields["content-type"], "application/json");
  }
}

TEST_F(HttpTest, HostsAndPorts) {
  options.host = "localhost";
  EXPECT_EQ(Ask(Get("/")).status, 200);
  options.port = std::stoi(url().substr(url().rfind(':') + 1));
  EXPECT_TRUE(absl::IsInvalidArgument(TryStart().status()));
  EXPECT_ERROR(TryStart(), absl::StrCat("--port ", options.port, " is in use"));
  options.port = 65536;
  EXPECT_ERROR(TryStart(), "--port must be");
  options.port = 0;
  options.host = "";
  EXPECT_ERROR(TryStart(), "--host is empty");
}

TEST_F(HttpTest, Ipv6) {
  options.host = "[::1]";
  const auto started = TryStart();
  if (!started.ok()) {
    EXPECT_ERROR(started, "is not an address of this machine");
    GTEST_SKIP() << "this machine has no IPv6";
  }
  EXPECT_THAT((*started)->url(), ::testing::StartsWith("http://[::1]:"));
  EXPECT_EQ(Client((*started)->url()).Ask(Get("/")).status, 200);
}

std::string MutatedRequest(std::mt19937& random) {
  const std::string seeds[] = {Get("/events?a=b", "Connection: close\r\n"),
                               std::string(kChunkedPost),
                               PostOf("{\"a\": 1}", "Expect: 100-continue\r\n")};
  const std::string_view words[] = {"\r\n", "\n",    " ", ":", "ffffffffffffffff",
                                    "0",    "\r\n ", ";", ",", "Content-Length: 9\r\n"};
  std::string bytes = seeds[random() % std::size(seeds)];
  for (size_t edits = 1 + random() % 3; edits > 0; --edits) {
    const size_t at = random() % bytes.size();
    switch (random() % 3) {
      case 0:
        bytes[at] = static_cast<char>(random());
        break;
      case 1:
        bytes.erase(at, 1 + random() % 8);
        break;
      default:
        bytes.insert(at, words[random() % std::size(words)]);
    }
  }
  return bytes;
}

// The body if the request is accepted, and else nothing.
std::optional<std::string> ReadInPieces(std::string_view bytes, size_t piece) {
  const ServerOptions options;
  RequestReader reader(options);
  std::string input;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    input += bytes.substr(at, piece);
    std::string_view rest = input;
    const RequestReader::Progress progress = reader.Read(rest);
    if (progress == RequestReader::Progress::kDone) return reader.TakeRequest().body;
    if (progress == RequestReader::Progress::kRefused) break;
    input = std::string(rest);
  }
  return std::nullopt;
}

TEST(RequestReader, HowAMutatedRequestIsSplitDoesNotMatter) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 20'000; ++i) {
    const std::string bytes = MutatedRequest(random);
    const std::optional<std::string> whole = ReadInPieces(bytes, bytes.size());
    ASSERT_EQ(ReadInPieces(bytes, 1 + random() % 16), whole) << bytes;
    accepted += whole.has_value();
  }
  EXPECT_GT(accepted, 1000);
}

TEST_F(HttpTest, MutatedRequestsGetWholeResponsesOrNone) {
  std::mt19937 random(2);
  std::map<int, int> counts;
  for (int i = 0; i < 2000; ++i) {
    const std::string bytes = MutatedRequest(random);
    Client client(url());
    client.Send(bytes);
    client.StopSending();
    for (Reply reply = client.Read(); reply.status != 0; reply = client.Read()) {
      ASSERT_LT(reply.status, 500) << bytes;
      ASSERT_TRUE(reply.complete || reply.status == 100) << bytes;
      ++counts[reply.status];
    }
  }
  for (const int status : {200, 400, 403}) EXPECT_GT(counts[status], 20) << status;
  EXPECT_TRUE(exceptions.empty());
}

}  // namespace
}  // namespace chorus::http
