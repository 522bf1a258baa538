// What a large, slow or numerous client may cost.
#include <malloc.h>
#include <sys/resource.h>

#include <ctime>
#include <list>
#include <thread>

#include "tests/unit/http/fixture.h"

namespace chorus::http {
namespace {

// More than the kernel's buffers hold.
constexpr size_t kFloodBytes = 32 << 20;

// Always 0 under a sanitizer, which finds leaks by itself.
int64_t AllocatedBytes() {
  const struct mallinfo2 info = mallinfo2();
  return static_cast<int64_t>(info.uordblks + info.hblkhd);
}

TEST_F(HttpTest, ALargeBodyIsRefusedAtOnceAndTheClientHearsOfIt) {
  options.max_body_bytes = 1000;
  EXPECT_EQ(Ask(PostOf(std::string(1000, 'x'))).status, 200);
  EXPECT_EQ(Ask(PostHeader(1001)).status, 413);
  // As most clients do, this one sends everything before it reads.
  EXPECT_THAT(Ask(PostOf(std::string(kFloodBytes, 'x'))).body,
              ::testing::HasSubstr("413: the request's body is larger than the limit of 1000"));
  const std::string chunk = "200\r\n" + std::string(512, 'x') + "\r\n";
  EXPECT_EQ(Ask(Get("/", "Transfer-Encoding: chunked\r\n") + chunk + chunk).status, 413);
}

TEST_F(HttpTest, AnAnnouncedLengthAllocatesNothing) {
  options.max_receiving_bytes = options.max_body_bytes;
  Client first(url(), false), second(url(), false);
  const int64_t before = AllocatedBytes();
  ConnectWith(first, PostHeader(options.max_body_bytes) + "x");
  ConnectWith(second, PostHeader(2));
  EXPECT_EQ(second.Ask("ab").status, 200);
  EXPECT_LT(AllocatedBytes() - before, 1 << 20);
}

TEST_F(HttpTest, BodiesThatAreArrivingShareALimit) {
  options.max_body_bytes = options.max_receiving_bytes = 1000;
  const std::string most = PostHeader(1000) + std::string(600, 'x');
  for (const bool first_finishes : {true, false, true}) {
    Client first(url(), false), second(url(), false);
    ConnectWith(first, most);
    EXPECT_EQ(Ask(Get("/")).status, 200);  // by now the server has read the first
    ConnectWith(second, most);
    Reply refused = second.Read();
    EXPECT_EQ(refused.status, 429);
    EXPECT_EQ(refused.fields["retry-after"], "1");
    if (first_finishes) {
      EXPECT_EQ(first.Ask(std::string(400, 'x')).status, 200);
    } else {
      first.StopSending();
      EXPECT_EQ(first.ReadToEnd(), "");
    }
  }
}

TEST_F(HttpTest, ASlowRequestGets408) {
  options.client_timeout_seconds = 0.05;
  for (const std::string& start : {std::string(), std::string("GET / HT"), PostHeader(5) + "ab"}) {
    EXPECT_EQ(Ask(start).status, 408) << start;
  }
}

TEST_F(HttpTest, ATrickleDoesNotPutTheDeadlineOff) {
  options.client_timeout_seconds = 0.2;
  Mailbox<int> statuses;
  options.on_response = [&](int status) { statuses.Put(status); };
  for (const std::string& start : {std::string("GET /"), PostHeader(1000)}) {
    Client client(url());
    client.Send(start);
    for (int i = 0; i < 900 && statuses.empty(); ++i) {
      client.Send("x");
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_FALSE(statuses.empty());
    EXPECT_EQ(statuses.Take(), 408);
  }
  running.reset();
}

TEST_F(HttpTest, NeitherAWorkingHandlerNorAnIdleConnectionHasTheClientsDeadline) {
  options.client_timeout_seconds = 0.01;
  Client client(url(), false);
  ConnectWith(client, Get("/hold"));
  const auto exchange = held.Take();
  EXPECT_EQ(Ask("").status, 408);  // so that deadline has passed
  OnLoop([&] { exchange->Respond(200, "text/plain", "late"); });
  EXPECT_EQ(client.Read().body, "late");
  EXPECT_EQ(Ask("").status, 408);
  EXPECT_EQ(client.Ask(Get("/")).status, 200);
}

TEST_F(HttpTest, AnIdleConnectionIsClosedSilentlyInTheEnd) {
  options.idle_timeout_seconds = 0.01;
  Client client(url());
  EXPECT_EQ(client.Ask(Get("/")).status, 200);
  EXPECT_EQ(client.ReadToEnd(), "");
}

TEST_F(HttpTest, AClientThatDoesNotReadIsDropped) {
  options.client_timeout_seconds = 0.05;
  Client streamed(url(), false), whole(url(), false);
  ConnectWith(streamed, Get("/hold"));
  const auto stream = held.Take();
  ConnectWith(whole, Get("/hold/whole"));
  const auto response = held.Take();
  OnLoop([&] {
    stream->SendEvent(std::string(kFloodBytes, 'x'));
    response->Respond(200, "text/plain", std::string(kFloodBytes, 'x'));
  });
  EXPECT_EQ(disconnects.Take(), "/hold");
  server().Drain(60);
  EXPECT_FALSE(whole.Read().complete);
  EXPECT_TRUE(disconnects.empty());
}

TEST_F(HttpTest, AStreamMayBeOnlySoFarAheadOfItsClient) {
  options.client_timeout_seconds = 3600;
  options.max_unsent_bytes = 1 << 20;
  Client client(url());
  client.Send(Get("/hold"));
  const auto exchange = held.Take();
  for (size_t sent = 0; sent < kFloodBytes; sent += 1 << 18) {
    OnLoop([&] { exchange->SendEvent(std::string(1 << 18, 'x')); });
  }
  EXPECT_EQ(disconnects.Take(), "/hold");
}

TEST_F(HttpTest, ConnectionsBeyondTheLimitGet429) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  options.max_connections = std::min<size_t>(2000, files.rlim_max / 4);
  std::list<Client> clients;
  while (clients.size() < options.max_connections) {
    ASSERT_EQ(clients.emplace_back(url()).Ask(Get("/")).status, 200);
  }
  Reply refused = Ask(PostOf("x"));
  EXPECT_EQ(refused.status, 429);
  EXPECT_EQ(refused.fields["retry-after"], "1");
  for (Client& client : clients) ASSERT_EQ(client.Ask(Get("/")).status, 200);

  clients.back().StopSending();
  clients.back().ReadToEnd();
  EXPECT_EQ(Ask(Get("/")).status, 200);
}

TEST_F(HttpTest, WithNoFileLeftItWaitsWithoutSpinning) {
  Client client(url(), false);
  // A sanitizer needs a pipe when it first checks a type.
  EXPECT_EQ(Ask(Get("/")).status, 200);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit none{.rlim_cur = 0, .rlim_max = files.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  EXPECT_TRUE(client.Connect() && client.Send(Get("/")));
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  const double cpu_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  setrlimit(RLIMIT_NOFILE, &files);
  EXPECT_LT(cpu_seconds, 0.1);
  EXPECT_EQ(client.Read().status, 200);
}

TEST_F(HttpTest, MemoryStaysFlatOverManyRequestsOfWhichSomeGoWrong) {
  Client steady(url());
  std::string good;
  for (int i = 0; i < 6; ++i) good += Get("/") + Get("/events") + PostOf(std::string(500, 'x'));
  const auto run = [&](int rounds) {  // of 20 requests
    for (int round = 0; round < rounds; ++round) {
      steady.Send(good);
      for (int i = 0; i < 18; ++i) ASSERT_EQ(steady.Read().status, 200);
      Client(url()).Send(round % 2 == 0 ? "not HTTP\r\n" : PostHeader(100) + "cut short");
      Client(url()).Send(Get("/hold"));
      const auto exchange = held.Take();
      disconnects.Take();
    }
  };
  run(100);
  const int64_t before = AllocatedBytes();
  run(1500);
  // The smallest allocation takes 32 bytes, so one for each round would show.
  EXPECT_LT(AllocatedBytes() - before, 40'000);
}

}  // namespace
}  // namespace chorus::http
