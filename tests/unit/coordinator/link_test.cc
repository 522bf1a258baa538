#include "coordinator/link.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "coordinator/socket_link.h"
#include "runtime/engine/completion.h"

namespace chorus::coordinator {
namespace {

using std::chrono_literals::operator""s;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

wire::Envelope SomeReport(const std::string& text) {
  wire::Report report;
  report.set_seats(1);
  report.set_waiting(2);
  report.add_notices("notice");
  wire::Result& result = *report.add_results();
  result.set_reason(static_cast<uint32_t>(FinishReason::kTime));
  result.set_error("\xFF");
  result.mutable_generation()->set_answer(text);
  return Envelop(report);
}

wire::Envelope SomeOrder() {
  wire::Order order;
  order.add_tasks()->set_row("row");
  order.add_tasks()->set_kind(wire::kDecide);
  order.set_finish(true);
  return Envelop(order);
}

wire::Envelope AnEnding() { return Envelop(MakeEnding(wire::Ending::kError)); }

TEST(WireTest, DamagedBytesGiveNothingOrValuesInRange) {
  const std::array<std::string, 2> whole = {*Encode(1, SomeReport("text")),
                                            *Encode(0, SomeOrder())};
  std::mt19937 random(0);
  int refused = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::string bytes = whole[i % 2];
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (i % 5 == 0) bytes.resize(random() % bytes.size());
    const std::optional<wire::Envelope> message = Decode(bytes);
    if (!message) {
      ++refused;
    } else if (!message->order().tasks().empty()) {
      ASSERT_TRUE(message->order().tasks(0).has_row());
      for (const wire::Task& task : message->order().tasks()) ASSERT_LE(task.kind(), wire::kDecide);
    } else if (message->has_report()) {
      ASSERT_GT(message->report().seats(), 0);
      for (const wire::Result& result : message->report().results())
        ASSERT_LT(result.reason(), kFinishReasonNames.size());
    }
  }
  EXPECT_GT(refused, 1000);
}

struct End {
  LinkOptions Options(double timeout_seconds = 600) {
    return {
        timeout_seconds, [this](wire::Envelope message) { heard.Put(std::move(message)); },
        [this](int rank, const std::string& how) { lost.Put(std::to_string(rank) + " " + how); },
        [](const absl::Status& status) { ADD_FAILURE() << status; }};
  }

  Mailbox<wire::Envelope> heard;
  Mailbox<std::string> lost;
  std::unique_ptr<Link> link;
};

class LinkTest : public testing::Test {
 protected:
  void Open(double timeout_seconds = 600) {
    root.link = Listen({}, 0, /*ranks=*/2, root.Options(timeout_seconds), invitation).value();
  }

  void JoinAndReport(const std::string& text) {
    rank_one.link = Connect(invitation, 1, rank_one.Options()).value();
    rank_one.link->Send(0, SomeReport(text));
    const std::vector<wire::Envelope> heard = root.heard.Take(60s);
    ASSERT_EQ(heard.size(), 1);
    EXPECT_EQ(heard[0].rank(), 1);
    EXPECT_EQ(heard[0].report().SerializeAsString(), SomeReport(text).report().SerializeAsString());
  }

  // Sends the bytes, and waits until rank 0 has closed the connection.
  void ExpectShutOut(zmq::socket_t socket, const std::string& bytes) {
    zmq::socket_t events = MakeSocket(context, zmq::socket_type::pair);
    const std::string name = "inproc://events" + std::to_string(++strangers);
    events.connect(name);
    zmq_socket_monitor(socket.handle(), name.c_str(), ZMQ_EVENT_DISCONNECTED);
    socket.connect(invitation.endpoints[0]);
    ASSERT_TRUE(socket.send(zmq::buffer(*Encode(1, Heartbeat()))));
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
  End root;
  End rank_one;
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
  const std::string ending = *Encode(1, AnEnding());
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
    SendBytes(stray, "", *Encode(rank, Heartbeat()));
    SendBytes(stray, "", *Encode(rank, AnEnding()));
  }
  for (const char* bytes : {"", "\xFF\xFF\xFF", "\x08\x01"}) SendBytes(stray, "", bytes);
  // The answer shows that rank 0 has read all the rest.
  SendBytes(stray, "", *Encode(1, Probe()));
  zmq::message_t answer;
  stray.set(zmq::sockopt::rcvtimeo, 60'000);
  ASSERT_TRUE(stray.recv(answer));
  EXPECT_TRUE(root.heard.Take().empty());
  EXPECT_TRUE(root.lost.Take().empty());
  root.link->Send(1, SomeOrder());
  EXPECT_TRUE(rank_one.heard.Take(60s).at(0).order().finish());
}

TEST_F(LinkTest, RankZeroNoticesAClosedConnection) {
  Open();
  JoinAndReport("first");
  rank_one.link.reset();
  EXPECT_THAT(root.lost.Take(60s), ElementsAre(HasSubstr("1 has died")));
}

TEST_F(LinkTest, AnotherRankNoticesAClosedConnection) {
  Open();
  JoinAndReport("first");
  root.link.reset();
  EXPECT_THAT(rank_one.lost.Take(60s), ElementsAre(HasSubstr("0 has died")));
}

TEST_F(LinkTest, RankZeroNoticesSilence) {
  Open(/*timeout_seconds=*/0.2);
  zmq::socket_t frozen = Dial(context, invitation, invitation.endpoints[0]);
  SendBytes(frozen, "", *Encode(1, Heartbeat()));
  EXPECT_THAT(root.lost.Take(60s), ElementsAre(HasSubstr("1 has been silent for 0.2 s")));
}

}  // namespace
}  // namespace chorus::coordinator
