// Clients that leave, handlers that fail, and servers that stop.
#include <fcntl.h>

#include <new>
#include <thread>
#include <vector>

#include "tests/unit/http/fixture.h"

namespace chorus::http {
namespace {

TEST_F(HttpTest, TheHandlerHearsThatItsClientHasGone) {
  for (const bool streams : {false, true}) {
    // With the longest of these unparsed, the server stops reading.
    for (const size_t pipelined : {0, 10, 70'000}) {
      Client client(url());
      client.Send(Get("/hold"));
      const auto exchange = held.Take();
      if (streams) OnLoop([&] { exchange->SendEvent("x"); });
      client.Send(std::string(pipelined, 'x'));
      client.Close();
      EXPECT_EQ(disconnects.Take(), "/hold");
      OnLoop([&] {
        exchange->SendEvent("to nobody");
        exchange->EndEvents();
      });
    }
  }
  EXPECT_TRUE(disconnects.empty());
}

TEST_F(HttpTest, ACallbackThatComesTooLateStillRunsAndIsThenFreed) {
  Client(url()).Send(Get("/hold"));
  auto exchange = held.Take();
  disconnects.Take();
  OnLoop([&] {
    exchange->OnDisconnect([this, exchange] { disconnects.Put("late"); });
    EXPECT_TRUE(disconnects.empty());
  });
  EXPECT_EQ(disconnects.Take(), "late");
  OnLoop([] {});
  EXPECT_EQ(exchange.use_count(), 1);
}

TEST_F(HttpTest, AnAnsweredExchangeHearsOfNoDisconnect) {
  Client client(url());
  client.Send(Get("/hold"));
  const auto exchange = held.Take();
  OnLoop([&] {
    client.Close();
    exchange->Respond(200, "text/plain", std::string(1 << 24, 'x'));  // and no SIGPIPE
  });
  server().Drain(60);
  OnLoop([] {});
  EXPECT_TRUE(disconnects.empty());
}

TEST_F(HttpTest, AHandlerThatThrowsOrForgetsCauses500) {
  Client client(url());
  EXPECT_THAT(client.Ask(Get("/throw")).body, ::testing::MatchesRegex("error 500: .*out of luck"));
  EXPECT_EQ(exceptions.Take(), "out of luck");
  EXPECT_EQ(client.Ask(Get("/forget")).status, 500);
  EXPECT_EQ(client.Ask(Get("/")).status, 200);
}

TEST_F(HttpTest, WorkThatThrowsEndsNeitherThread) {
  Client client(url());
  for (const auto run : {&Server::Post, &Server::Offload, &Server::Post, &Server::Offload}) {
    client.Send(Get("/hold"));
    (server().*run)([exchange = held.Take()] { throw std::bad_alloc(); });
    EXPECT_EQ(client.Read().status, 500);
    EXPECT_EQ(exceptions.Take(), "std::bad_alloc");
  }
}

TEST_F(HttpTest, AnErrorIsSentEvenIfItsBodyCannotBeMade) {
  options.error_body = [](int, std::string_view) -> std::string { throw std::bad_alloc(); };
  Reply reply = Ask(Get("/throw"));
  EXPECT_EQ(reply.status, 500);
  EXPECT_EQ(reply.fields["content-type"], "text/plain");
}

TEST_F(HttpTest, AnAbandonedStreamDoesNotLookComplete) {
  Client client(url());
  client.Send(Get("/hold"));
  auto exchange = held.Take();
  OnLoop([&] { exchange->SendEvent("x"); });
  exchange.reset();
  const Reply reply = client.Read();
  EXPECT_THAT(reply.body, ::testing::StartsWith("data: x\n\ndata: error 500"));
  EXPECT_FALSE(reply.complete);
}

TEST_F(HttpTest, WorkRunsInOrderAndOffloadedWorkHoldsNobodyUp) {
  Mailbox<int> order, release;
  server().Offload([&] { order.Put(release.Take()); });
  server().Offload([&] { order.Put(101); });
  for (int i = 0; i < 100; ++i) server().Post([&order, i] { order.Put(i); });
  EXPECT_EQ(Ask(Get("/")).status, 200);
  release.Put(100);
  for (int i = 0; i <= 101; ++i) EXPECT_EQ(order.Take(), i);
  running.reset();
}

TEST_F(HttpTest, DrainingFinishesOpenRequestsAndClosesTheRest) {
  Client idle(url()), busy(url()), waiting(url(), false);
  EXPECT_EQ(idle.Ask(Get("/")).status, 200);
  busy.Send(Get("/hold"));
  const auto exchange = held.Take();
  OnLoop([&] {
    server().StopAccepting();
    EXPECT_TRUE(waiting.Connect() && waiting.Send(Get("/")));
  });
  EXPECT_EQ(idle.ReadToEnd(), "");
  EXPECT_EQ(waiting.Read().status, 200);
  EXPECT_FALSE(Client(url(), false).Connect());
  server().Drain(0.01);  // gives up

  const std::string large(16 << 20, 'x');
  OnLoop([&] { exchange->Respond(200, "text/plain", large); });
  const std::jthread stopper([&] {
    running->Drain(3600);
    running.reset();
  });
  Reply reply = busy.Read();
  EXPECT_TRUE(reply.body == large);
  EXPECT_EQ(reply.fields["connection"], "close");
}

TEST_F(HttpTest, AnExchangeMayOutliveTheServerWhosePortIsFreeAtOnce) {
  Client client(url());
  client.Send(Get("/hold"));
  const auto exchange = held.Take();
  options.port = std::stoi(url().substr(url().rfind(':') + 1));
  running.reset();
  EXPECT_EQ(client.ReadToEnd(), "");
  exchange->SendEvent("to nobody");
  EXPECT_TRUE(disconnects.empty());
  EXPECT_EQ(Ask(Get("/")).status, 200);
}

TEST_F(HttpTest, ChildProcessesInheritNothing) {
  const auto inheritable = [] {
    std::vector<int> found;
    for (int descriptor = 0; descriptor < 256; ++descriptor) {
      if (fcntl(descriptor, F_GETFD) == 0) found.push_back(descriptor);
    }
    return found;
  };
  const std::vector<int> before = inheritable();
  Client client(url());
  EXPECT_EQ(client.Ask(Get("/")).status, 200);
  EXPECT_EQ(inheritable(), before);
}

}  // namespace
}  // namespace chorus::http
