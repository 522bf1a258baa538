// Rank 0's end of the Link.
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "coordinator/socket_link.h"
#include "util/status.h"

namespace chorus::coordinator {
namespace {

// A rank that cannot connect times out first, so that its more useful error is the one shown.
constexpr double kExtraSecondsToJoin = 6;

struct KeyPair {
  std::string key;
  std::string secret;
};

absl::StatusOr<KeyPair> MakeKeyPair() {
  std::array<char, 41> key{};
  std::array<char, 41> secret{};
  if (zmq_curve_keypair(key.data(), secret.data()) != 0) {
    return Unsupported("this ZeroMQ was built without CURVE, which the coordinator needs");
  }
  return KeyPair{key.data(), secret.data()};
}

// Raises the limit on open files: while joining, each rank has a connection per offered address.
void AllowDescriptors(rlim_t connections) {
  constexpr rlim_t kOtherFiles = 1024;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::clamp(connections + kOtherFiles, limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

class RootLink final : public SocketLink {
 public:
  RootLink(int ranks, LinkOptions options) : SocketLink(std::move(options)), peers_(ranks) {}
  ~RootLink() override { Stop(); }

  absl::Status Open(const Addresses& addresses, int port, Invitation& invitation) {
    ASSIGN_OR_RETURN(const KeyPair server, MakeKeyPair());
    ASSIGN_OR_RETURN(const KeyPair client, MakeKeyPair());
    zmq_z85_decode(admitted_key_.data(), client.key.c_str());
    AllowDescriptors(peers_.size() * addresses.offered.size());
    authenticator_ = MakeSocket(context_, zmq::socket_type::rep);
    authenticator_.bind("inproc://zeromq.zap.01");

    socket_ = MakeSocket(context_, zmq::socket_type::router);
    socket_.set(zmq::sockopt::router_mandatory, true);
    socket_.set(zmq::sockopt::backlog, std::max(100, static_cast<int>(peers_.size())));
    socket_.set(zmq::sockopt::zap_domain, "chorus");
    socket_.set(zmq::sockopt::curve_server, true);
    socket_.set(zmq::sockopt::curve_secretkey, server.secret);
    const auto is_ipv6 = [](const std::string& address) { return address.starts_with('['); };
    socket_.set(zmq::sockopt::ipv6, std::ranges::any_of(addresses.offered, is_ipv6));
    const std::string asked =
        absl::StrCat(addresses.listen, ":", port == 0 ? "*" : absl::StrCat(port));
    if (zmq_bind(socket_.handle(), ("tcp://" + asked).c_str()) != 0) {
      const std::string cause = zmq_strerror(zmq_errno());
      return Invalid("the coordinator cannot listen on ", asked, ": ", cause,
                     port == 0 ? "" : "; give another --coordinator-port, or none for a free one");
    }

    const std::string bound = socket_.get(zmq::sockopt::last_endpoint);
    invitation = {server.key, client.key, client.secret};
    for (const std::string& address : addresses.offered) {
      invitation.endpoints.push_back("tcp://" + address + bound.substr(bound.rfind(':')));
    }
    return Start();
  }

 private:
  struct Peer {
    // ZeroMQ's routing id of the rank's first connection. A later one may have missed messages.
    std::string route;
    double last_heard = kExtraSecondsToJoin;
    bool lost = false;
  };

  // ZeroMQ's authentication protocol, RFC 27.
  void Authenticate() override {
    constexpr size_t kRequestId = 1;
    constexpr size_t kMechanism = 5;
    constexpr size_t kClientKey = 6;
    const std::vector<zmq::message_t> request = ReceiveFrames(authenticator_);
    if (request.size() <= kMechanism) return;
    const bool admitted = request.size() > kClientKey &&
                          request[kMechanism].to_string_view() == "CURVE" &&
                          request[kClientKey] == zmq::message_t(admitted_key_);
    for (const std::string_view frame : std::initializer_list<std::string_view>{
             "1.0", request[kRequestId].to_string_view(), admitted ? "200" : "400", "", ""}) {
      authenticator_.send(zmq::buffer(frame), zmq::send_flags::sndmore);
    }
    authenticator_.send(zmq::message_t(), zmq::send_flags::none);
  }

  void Receive(std::span<const zmq::message_t> frames) override {
    const std::string_view route = frames[0].to_string_view();
    std::optional<wire::Envelope> message = DecodeFrames(frames.subspan(1));
    if (!message || message->rank() < 0 || message->rank() >= std::ssize(peers_)) return;
    if (message->has_probe()) {
      Transmit(route, 0, Probe());
      return;
    }
    const bool heartbeat = message->has_heartbeat();
    Peer& peer = peers_[message->rank()];
    if (peer.route.empty() && heartbeat) peer.route = route;
    if (peer.route != route) return;
    peer.last_heard = now();
    if (!heartbeat) options_.on_message(*std::move(message));
  }

  void Deliver(int rank, wire::Envelope message) override {
    const std::string& route = peers_[rank].route;
    if (!route.empty() && !Transmit(route, 0, std::move(message)) && !close_expected_) {
      // If rank 0 was frozen, the others have left, and the launcher woke it only to kill it.
      overslept() ? Lose(0, SilenceText(options_.timeout_seconds)) : Lose(rank, kClosedText);
    }
  }

  void Beat(bool /*disconnected*/) override {
    for (int rank = 0; rank < std::ssize(peers_); ++rank) {
      if (peers_[rank].lost) continue;
      Deliver(rank, Heartbeat());
      if (rank > 0 && IsOverdue(peers_[rank].last_heard)) {
        Lose(rank, SilenceText(options_.timeout_seconds));
      }
    }
  }

  void Lose(int rank, std::string how) {
    if (!std::exchange(peers_[rank].lost, true)) options_.on_lost(rank, std::move(how));
  }

  std::array<uint8_t, 32> admitted_key_{};
  std::vector<Peer> peers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> Listen(const Addresses& addresses, int port, int ranks,
                                             LinkOptions options, Invitation& invitation) {
  try {
    auto link = std::make_unique<RootLink>(ranks, std::move(options));
    RETURN_IF_ERROR(link->Open(addresses, port, invitation));
    return link;
  } catch (const zmq::error_t& error) {
    return absl::UnavailableError(absl::StrCat("the coordinator cannot start: ", error.what()));
  }
}

}  // namespace chorus::coordinator
