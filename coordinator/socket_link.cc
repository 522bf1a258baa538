#include "coordinator/socket_link.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "util/file.h"

namespace chorus::coordinator {
namespace {

constexpr size_t kPieceBytes = kMaxFrameBytes - 1024;  // leaves room for CURVE's header
constexpr int kMessagesBetweenBeats = 1000;
// ZeroMQ reports a closed connection shortly before sends to that peer start to fail, so a few
// quick heartbeats follow to find the peer. They must go before the launcher kills the other ranks.
constexpr int kQuickBeats = 4;
constexpr double kQuickBeatSeconds = 0.02;

bool SendFrame(zmq::socket_t& socket, std::string_view bytes, bool more) {
  const int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
  return TEMP_FAILURE_RETRY(zmq_send(socket.handle(), bytes.data(), bytes.size(), flags)) >= 0;
}

}  // namespace

std::string Invitation::Serialize() const {
  return absl::StrCat(server_key, " ", client_key, " ", client_secret, " ",
                      absl::StrJoin(endpoints, " "));
}

absl::StatusOr<Invitation> Invitation::Parse(std::string_view text) {
  const std::vector<std::string> words = absl::StrSplit(text, ' ');
  if (words.size() < 4) return absl::InternalError("rank 0 sent no address");
  return Invitation{words[0], words[1], words[2], {words.begin() + 3, words.end()}};
}

std::string SilenceText(double timeout_seconds) {
  return absl::StrCat("has been silent for ", timeout_seconds,
                      " s, which is the limit of --heartbeat-timeout");
}

zmq::socket_t MakeSocket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(kMaxFrameBytes));
  // No high-water marks, so that no message is dropped. The Dispatcher's credit bounds the queues.
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvhwm, 0);
  return socket;
}

zmq::socket_t Dial(zmq::context_t& context, const Invitation& invitation,
                   const std::string& endpoint) {
  zmq::socket_t socket = MakeSocket(context, zmq::socket_type::dealer);
  socket.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  socket.set(zmq::sockopt::curve_serverkey, invitation.server_key);
  socket.set(zmq::sockopt::curve_publickey, invitation.client_key);
  socket.set(zmq::sockopt::curve_secretkey, invitation.client_secret);
  socket.connect(endpoint);
  return socket;
}

bool SendBytes(zmq::socket_t& socket, std::string_view route, std::string_view bytes) {
  if (!route.empty() && !SendFrame(socket, route, /*more=*/true)) return false;
  for (; bytes.size() > kPieceBytes; bytes.remove_prefix(kPieceBytes)) {
    if (!SendFrame(socket, bytes.substr(0, kPieceBytes), /*more=*/true)) return false;
  }
  return SendFrame(socket, bytes, /*more=*/false);
}

std::vector<zmq::message_t> ReceiveFrames(zmq::socket_t& socket) {
  std::vector<zmq::message_t> frames;
  while (frames.empty() || frames.back().more()) {
    zmq::message_t frame;
    if (TEMP_FAILURE_RETRY(zmq_msg_recv(frame.handle(), socket.handle(), ZMQ_DONTWAIT)) < 0) {
      return {};
    }
    frames.push_back(std::move(frame));
  }
  return frames;
}

std::optional<wire::Envelope> DecodeFrames(std::span<const zmq::message_t> frames) {
  if (frames.size() == 1) return Decode(frames[0].to_string_view());
  std::string bytes;
  for (const zmq::message_t& frame : frames) bytes += frame.to_string_view();
  return Decode(bytes);
}

SocketLink::SocketLink(LinkOptions options) : options_(std::move(options)) {}

SocketLink::~SocketLink() {
  // Stop monitoring, or ZeroMQ's thread would block for ever sending to the closed monitor socket.
  if (disconnections_) zmq_socket_monitor(socket_.handle(), nullptr, 0);
  if (wakeup_ >= 0) close(wakeup_);
}

absl::Status SocketLink::Start() {
  constexpr const char* kMonitor = "inproc://disconnections";
  wakeup_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (wakeup_ < 0) return ErrnoError("make", "an event for the heartbeat thread");
  disconnections_ = MakeSocket(context_, zmq::socket_type::pair);
  disconnections_.connect(kMonitor);
  if (zmq_socket_monitor(socket_.handle(), kMonitor, ZMQ_EVENT_DISCONNECTED) != 0) {
    return ErrnoError("watch", "the coordinator's socket");
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    try {
      Serve(stop);
    } catch (const std::exception& error) {  // out of memory
      options_.on_error(absl::ResourceExhaustedError(error.what()));
    }
  });
  return absl::OkStatus();
}

void SocketLink::Stop() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  eventfd_write(wakeup_, 1);
  thread_.join();
}

void SocketLink::Send(int rank, wire::Envelope message) {
  outbox_.Put({rank, std::move(message)});
  eventfd_write(wakeup_, 1);
}

bool SocketLink::Transmit(std::string_view route, int sender, wire::Envelope message) {
  const absl::StatusOr<std::string> bytes = Encode(sender, std::move(message));
  if (!bytes.ok()) options_.on_error(bytes.status());
  return !bytes.ok() || SendBytes(socket_, route, *bytes);
}

bool SocketLink::IsOverdue(double last_heard) const {
  return now() - last_heard > options_.timeout_seconds && !options_.excuses_silence();
}

bool SocketLink::overslept() const {
  constexpr double kSecondsToCatchUp = 3;
  return round_.seconds() > options_.timeout_seconds ||
         (overslept_at_ && now() < *overslept_at_ + kSecondsToCatchUp);
}

void SocketLink::Wait(double seconds) {
  std::array<zmq_pollitem_t, 4> items = {{{nullptr, wakeup_, ZMQ_POLLIN, 0},
                                          {socket_.handle(), 0, ZMQ_POLLIN, 0},
                                          {disconnections_.handle(), 0, ZMQ_POLLIN, 0},
                                          {authenticator_.handle(), 0, ZMQ_POLLIN, 0}}};
  // A signal only ends the wait early.
  zmq_poll(items.data(), authenticator_ ? 4 : 3,
           std::lround(std::ceil(1000 * std::max(seconds, 0.0))));
  eventfd_t count = 0;
  if (items[0].revents != 0) eventfd_read(wakeup_, &count);
  if (items[3].revents != 0) Authenticate();
}

void SocketLink::Serve(const std::stop_token& stop) {
  const double interval = std::clamp(options_.timeout_seconds / 8, 0.001, 1.0);
  double next_beat = 0;
  int quick_beats = 0;
  round_ = {};
  while (!stop.stop_requested()) {
    Wait(next_beat - now());
    for (Letter& letter : outbox_.Take()) Deliver(letter.rank, std::move(letter.message));
    for (int count = 0; count < kMessagesBetweenBeats; ++count) {
      const std::vector<zmq::message_t> frames = ReceiveFrames(socket_);
      if (frames.empty()) break;
      Receive(frames);
    }
    if (now() >= next_beat) {
      Beat(/*disconnected=*/quick_beats > 0);
      quick_beats = std::max(quick_beats - 1, 0);
      next_beat = now() + (quick_beats > 0 ? std::min(kQuickBeatSeconds, interval) : interval);
    }
    // A round takes one interval at most, unless the process was suspended.
    awake_seconds_ += std::min(round_.seconds(), 2 * interval);
    if (std::exchange(round_, {}).seconds() > options_.timeout_seconds) overslept_at_ = now();
    // After the heartbeat, so that a peer's last messages are read before it counts as lost.
    while (!ReceiveFrames(disconnections_).empty()) {
      quick_beats = kQuickBeats;
      next_beat = std::min(next_beat, now() + kQuickBeatSeconds);
    }
  }
}

}  // namespace chorus::coordinator
