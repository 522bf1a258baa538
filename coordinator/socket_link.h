// What the two ends of a Link have in common: a ZeroMQ socket, and the thread that serves it.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <zmq.hpp>

#include "coordinator/link.h"
#include "coordinator/mailbox.h"
#include "util/stopwatch.h"

namespace chorus::coordinator {

// A longer frame closes its connection, which bounds what an unauthenticated peer can make us
// allocate. Ranks split long messages into several frames.
inline constexpr size_t kMaxFrameBytes = size_t{1} << 20;

// The two ways to lose a rank, for LinkOptions::on_lost.
inline constexpr const char* kClosedText = "has died, or its connection broke";
std::string SilenceText(double timeout_seconds);

zmq::socket_t MakeSocket(zmq::context_t& context, zmq::socket_type type);
// A socket that connects to `endpoint` with the job's keys.
zmq::socket_t Dial(zmq::context_t& context, const Invitation& invitation,
                   const std::string& endpoint);

// Never waits. `route` is the peer's routing id on a ROUTER socket. False if the peer has gone.
bool SendBytes(zmq::socket_t& socket, std::string_view route, std::string_view bytes);
// The frames of the next message; none if there is no message.
std::vector<zmq::message_t> ReceiveFrames(zmq::socket_t& socket);
std::optional<wire::Envelope> DecodeFrames(std::span<const zmq::message_t> frames);

class SocketLink : public Link {
 public:
  ~SocketLink() override;

  void Send(int rank, wire::Envelope message) final;
  void ExpectClose() final { close_expected_ = true; }

 protected:
  explicit SocketLink(LinkOptions options);

  // Needs `socket_`. A subclass calls Stop in its destructor.
  absl::Status Start();
  void Stop();

  // This thread's running time. It excludes suspension, so that no rank times out on resuming.
  double now() const { return awake_seconds_; }
  // Whether this process has only just woken from a suspension that was longer than the timeout.
  bool overslept() const;
  // Whether a peer has been silent for too long.
  bool IsOverdue(double last_heard) const;
  // Encodes and sends. False if the peer has gone.
  bool Transmit(std::string_view route, int sender, wire::Envelope message);

  virtual void Deliver(int rank, wire::Envelope message) = 0;
  virtual void Receive(std::span<const zmq::message_t> frames) = 0;
  // Sends heartbeats and looks for silent ranks. `disconnected` if a connection has just closed.
  virtual void Beat(bool disconnected) = 0;
  virtual void Authenticate() {}

  const LinkOptions options_;
  zmq::context_t context_;
  zmq::socket_t socket_;
  zmq::socket_t authenticator_;  // on rank 0; ZeroMQ asks here whether to admit a connection
  std::atomic<bool> close_expected_ = false;

 private:
  struct Letter {
    int rank;
    wire::Envelope message;
  };

  void Serve(const std::stop_token& stop);
  void Wait(double seconds);

  zmq::socket_t disconnections_;
  Mailbox<Letter> outbox_;
  int wakeup_ = -1;  // an eventfd
  double awake_seconds_ = 0;
  Stopwatch round_;
  std::optional<double> overslept_at_;
  std::jthread thread_;
};

}  // namespace chorus::coordinator
