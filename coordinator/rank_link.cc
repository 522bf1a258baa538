// The end of the Link on a rank that connects to rank 0.
#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "coordinator/socket_link.h"
#include "util/status.h"

namespace chorus::coordinator {
namespace {

// Extends the timeout, so that rank 0 notices a network failure first and has time to save rows.
constexpr double kHeadStartSeconds = 2;

class RankLink final : public SocketLink {
 public:
  RankLink(int rank, LinkOptions options) : SocketLink(std::move(options)), rank_(rank) {}
  ~RankLink() override { Stop(); }

  absl::Status Open(const Invitation& invitation) {
    ASSIGN_OR_RETURN(const std::string probe, Encode(rank_, Probe()));
    std::vector<zmq::socket_t> candidates;
    std::vector<zmq_pollitem_t> answers;
    for (const std::string& endpoint : invitation.endpoints) {
      zmq::socket_t& socket = candidates.emplace_back(Dial(context_, invitation, endpoint));
      SendBytes(socket, "", probe);
      answers.push_back({socket.handle(), 0, ZMQ_POLLIN, 0});
    }
    // Poll in short waits, so that time spent suspended doesn't count towards the timeout.
    const double patience = std::clamp(options_.timeout_seconds, 5.0, 30.0);
    for (int tenths = 0; tenths < 10 * patience; ++tenths) {
      if (zmq_poll(answers.data(), static_cast<int>(answers.size()), 100) <= 0) continue;
      const auto first = std::ranges::find(answers, ZMQ_POLLIN, &zmq_pollitem_t::revents);
      socket_ = std::move(candidates[first - answers.begin()]);
      Transmit("", rank_, Heartbeat());  // binds this connection to the rank
      return Start();
    }
    return absl::UnavailableError(
        absl::StrCat("rank 0 did not answer within ", patience, " s at ",
                     absl::StrJoin(invitation.endpoints, ", "),
                     "; give --coordinator-host and --coordinator-port that this host can reach"));
  }

 private:
  void Receive(std::span<const zmq::message_t> frames) override {
    std::optional<wire::Envelope> message = DecodeFrames(frames);
    if (!message) return;
    last_heard_ = now();
    if (message->has_heartbeat() || message->has_probe()) return;
    options_.on_message(*std::move(message));
  }

  void Deliver(int /*rank*/, wire::Envelope message) override {
    Transmit("", rank_, std::move(message));
  }

  void Beat(bool disconnected) override {
    if (lost_) return;
    Deliver(0, Heartbeat());
    const bool closed = disconnected && !close_expected_;
    lost_ = closed || IsOverdue(last_heard_ + kHeadStartSeconds);
    if (lost_) options_.on_lost(0, closed ? kClosedText : SilenceText(options_.timeout_seconds));
  }

  int rank_;
  double last_heard_ = 0;
  bool lost_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> Connect(const Invitation& invitation, int rank,
                                              LinkOptions options) {
  try {
    auto link = std::make_unique<RankLink>(rank, std::move(options));
    RETURN_IF_ERROR(link->Open(invitation));
    return link;
  } catch (const zmq::error_t& error) {
    return absl::UnavailableError(absl::StrCat("cannot connect to rank 0: ", error.what()));
  }
}

}  // namespace chorus::coordinator
