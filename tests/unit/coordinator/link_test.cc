#include "coordinator/link.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "coordinator/socket_link.h"
#include "coordinator/wire.h"

namespace chorus::coordinator {
namespace {

using std::chrono_literals::operator""s;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Report SomeReport(std::string text) {
  return {.state = {1, 2, 3, 4, {5, 11, 12, 13}},
          .results = {{6, std::move(text), "\xFF", true, FinishReason::kTime, true, 7, 8, 9}},
          .notices = {"notice"},
          .answers_recall = true,
          .returned = {10}};
}

TEST(WireTest, SamplesOfARowShareItsText) {
  const auto row = std::make_shared<const Row>(
      Row{3, "f\xFF", std::string(1000, 'x'), "e", true, false, 4, {"c"}});
  const std::string bytes = *Encode({0, Order{{{5, 0, row}, {6, 1, row, "so far"}}, 2}});
  EXPECT_LT(bytes.size(), 1100);
  const Order order = std::get<Order>(Decode(bytes)->body);
  ASSERT_EQ(order.tasks.size(), 2);
  EXPECT_THAT(order.tasks[1], testing::FieldsAre(6, 1, order.tasks[0].row, "so far"));
  EXPECT_THAT(*order.tasks[1].row,
              testing::FieldsAre(3, "f\xFF", row->text, "e", true, false, 4, ElementsAre("c")));
  EXPECT_EQ(order.recall, 2);
}

TEST(WireTest, DamagedBytesGiveNothingOrValuesInRange) {
  const auto row = std::make_shared<const Row>();
  const std::array<std::string, 2> whole = {*Encode({1, SomeReport("text")}),
                                            *Encode({0, Order{{{5, 0, row}, {6, 1, row}}}})};
  std::mt19937 random(0);
  int refused = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::string bytes = whole[i % 2];
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (i % 5 == 0) bytes.resize(random() % bytes.size());
    const std::optional<Message> message = Decode(bytes);
    if (!message) {
      ++refused;
    } else if (const auto* order = std::get_if<Order>(&message->body)) {
      for (const Task& task : order->tasks) ASSERT_NE(task.row, nullptr);
    } else if (const auto* report = std::get_if<Report>(&message->body)) {
      ASSERT_GT(report->state.seats, 0);
      for (const Result& result : report->results)
        ASSERT_LE(result.reason, FinishReason::kInterrupted);
    }
  }
  EXPECT_GT(refused, 1000);
}

struct End {
  LinkOptions Options(double timeout_seconds = 600) {
    return {
        timeout_seconds, [this](Message message) { heard.Put(std::move(message)); },
        [this](int rank, const std::string& how) { lost.Put(std::to_string(rank) + " " + how); },
        [](const absl::Status& status) { ADD_FAILURE() << status; }};
  }

  Mailbox<Message> heard;
  Mailbox<std::string> lost;
  std::unique_ptr<Link> link;
};

class LinkTest : public testing::Test {
 protected:
  void Open(double timeout_seconds = 600) {
    hub.link = Listen({}, 0, /*ranks=*/2, hub.Options(timeout_seconds), invitation).value();
  }

  void JoinAndReport(const std::string& text) {
    spoke.link = Connect(invitation, 1, spoke.Options()).value();
    spoke.link->Send(0, SomeReport(text));
    const std::vector<Message> heard = hub.heard.Take(60s);
    ASSERT_EQ(heard.size(), 1);
    const auto& report = std::get<Report>(heard[0].body);
    EXPECT_EQ(report.state, SomeReport("").state);
    EXPECT_THAT(report.results, ElementsAre(testing::FieldsAre(
                                    6, text, "\xFF", true, FinishReason::kTime, true, 7, 8, 9)));
  }

  // Sends the bytes, and waits until the hub has closed the connection.
  void ExpectShutOut(zmq::socket_t socket, const std::string& bytes) {
    zmq::socket_t events = MakeSocket(context, zmq::socket_type::pair);
    const std::string name = "inproc://events" + std::to_string(++strangers);
    events.connect(name);
    zmq_socket_monitor(socket.handle(), name.c_str(), ZMQ_EVENT_DISCONNECTED);
    socket.connect(invitation.endpoints[0]);
    ASSERT_TRUE(socket.send(zmq::buffer(*Encode({1, Heartbeat{}}))));
    ASSERT_TRUE(socket.send(zmq::buffer(bytes)));
    zmq::message_t event;
    events.set(zmq::sockopt::rcvtimeo, 60'000);
    EXPECT_TRUE(events.recv(event));
    zmq_socket_monitor(socket.handle(), nullptr, 0);
  }

  zmq::socket_t WithKeys(const Invitation& keys) {
    zmq::socket_t socket = MakeSocket(context, zmq::socket_type::dealer);
    socket.set(zmq::sockopt::curve_serverkey, invitation.server_key);
    socket.set(zmq::sockopt::curve_publickey, keys.client_key);
    socket.set(zmq::sockopt::curve_secretkey, keys.client_secret);
    return socket;
  }

  Invitation invitation;
  End hub;
  End spoke;
  zmq::context_t context;
  int strangers = 0;
};

TEST_F(LinkTest, CarriesAMessageOfManyFrames) {
  Open();
  EXPECT_THAT(invitation.endpoints, ElementsAre(testing::StartsWith("tcp://127.0.0.1:")));
  JoinAndReport(std::string(3 * kMaxFrameBytes, 'x'));
}

TEST_F(LinkTest, AdmitsOnlyTheJobsKey) {
  Open();
  End other_job;
  Invitation other_keys;
  other_job.link = Listen({}, 0, 1, other_job.Options(), other_keys).value();
  const std::string ending = *Encode({1, Ending{}});
  ExpectShutOut(MakeSocket(context, zmq::socket_type::dealer), ending);
  ExpectShutOut(WithKeys(other_keys), ending);
  JoinAndReport("first");
}

TEST_F(LinkTest, MalformedMessagesAndASecondClaimToARankChangeNothing) {
  Open();
  JoinAndReport("first");
  ExpectShutOut(WithKeys(invitation), std::string(2 * kMaxFrameBytes, 'x'));
  zmq::socket_t stray = Dial(context, invitation, invitation.endpoints[0]);
  for (const int rank : {-1, 1, 2}) {
    SendBytes(stray, "", *Encode({rank, Heartbeat{}}));
    SendBytes(stray, "", *Encode({rank, Ending{}}));
  }
  for (const char* bytes : {"", "\xFF\xFF\xFF", "\x08\x01"}) SendBytes(stray, "", bytes);
  // The answer shows that the hub has read all the rest.
  SendBytes(stray, "", *Encode({1, Probe{}}));
  zmq::message_t answer;
  stray.set(zmq::sockopt::rcvtimeo, 60'000);
  ASSERT_TRUE(stray.recv(answer));
  EXPECT_TRUE(hub.heard.Take().empty());
  EXPECT_TRUE(hub.lost.Take().empty());
  hub.link->Send(1, Order{.finish = true});
  EXPECT_TRUE(std::get<Order>(spoke.heard.Take(60s).at(0).body).finish);
}

TEST_F(LinkTest, TheHubNoticesAClosedConnection) {
  Open();
  JoinAndReport("first");
  spoke.link.reset();
  EXPECT_THAT(hub.lost.Take(60s), ElementsAre(HasSubstr("1 has died")));
}

TEST_F(LinkTest, ASpokeNoticesAClosedConnection) {
  Open();
  JoinAndReport("first");
  hub.link.reset();
  EXPECT_THAT(spoke.lost.Take(60s), ElementsAre(HasSubstr("0 has died")));
}

TEST_F(LinkTest, TheHubNoticesSilence) {
  Open(/*timeout_seconds=*/0.2);
  zmq::socket_t frozen = Dial(context, invitation, invitation.endpoints[0]);
  SendBytes(frozen, "", *Encode({1, Heartbeat{}}));
  EXPECT_THAT(hub.lost.Take(60s), ElementsAre(HasSubstr("1 has been silent for 0.2 s")));
}

}  // namespace
}  // namespace chorus::coordinator
