// The encrypted connections between rank 0 and the other ranks, each end with a thread that carries
// messages and heartbeats.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/addresses.h"
#include "coordinator/messages.h"

namespace chorus::coordinator {

// All that a rank needs to join one job. It is a secret.
struct Invitation {
  std::string Serialize() const;
  static absl::StatusOr<Invitation> Parse(std::string_view text);

  std::string server_key;  // CURVE keys, in Z85
  std::string client_key;
  std::string client_secret;
  std::vector<std::string> endpoints;
};

// The callbacks run on the link's thread, and must not block.
struct LinkOptions {
  double timeout_seconds = 0;  // of silence, before a rank counts as lost
  std::function<void(wire::Envelope)> on_message;
  // Called once per lost rank. `how` completes "rank N ...". Rank 0 may report itself as lost.
  std::function<void(int rank, std::string how)> on_lost;
  std::function<void(absl::Status)> on_error;
  // While this returns true, a rank that exceeds the timeout does not count as lost.
  std::function<bool()> excuses_silence = [] { return false; };
};

// One end of the connections. Any thread may call its methods.
class Link {
 public:
  virtual ~Link() = default;

  // Never waits. Only rank 0 has more than one rank to send to.
  virtual void Send(int rank, wire::Envelope message) = 0;
  // From now on a closed connection does not count as a lost rank, though a timeout still does.
  virtual void ExpectClose() = 0;
};

// Rank 0's end, with fresh keys. A `port` of 0 takes a free one.
absl::StatusOr<std::unique_ptr<Link>> Listen(const Addresses& addresses, int port, int ranks,
                                             LinkOptions options, Invitation& invitation);

// Tries all the endpoints at once, and keeps the first that answers.
absl::StatusOr<std::unique_ptr<Link>> Connect(const Invitation& invitation, int rank,
                                              LinkOptions options);

}  // namespace chorus::coordinator
