// Makes the messages of messages.proto, and turns them into bytes and back.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "messages.pb.h"

namespace chorus::coordinator {

// A sender starts another message once one has this many bytes.
inline constexpr size_t kFullMessageBytes = size_t{16} << 20;

wire::Ending MakeEnding(wire::Ending::Cause cause, std::string_view message = "");

wire::Envelope Envelop(wire::Order order);
wire::Envelope Envelop(wire::Report report);
wire::Envelope Envelop(wire::Ending ending);
wire::Envelope Probe();
wire::Envelope Heartbeat();

// Fails above protobuf's limit of 2 GiB.
absl::StatusOr<std::string> Encode(int sender, wire::Envelope envelope);
// None if the bytes are malformed, or a value is out of range.
std::optional<wire::Envelope> Decode(std::string_view bytes);

}  // namespace chorus::coordinator
