#include "coordinator/messages.h"

#include <algorithm>
#include <climits>

#include "runtime/engine/completion.h"

namespace chorus::coordinator {
namespace {

bool IsValid(const wire::Order& order) {
  return (order.tasks().empty() || order.tasks(0).has_row()) &&
         std::ranges::all_of(order.tasks(), [](const wire::Task& task) {
           return task.place() >= 0 && task.sample() >= 0 && wire::TaskKind_IsValid(task.kind());
         });
}

bool IsValid(const wire::Report& report) {
  return report.seats() > 0 && report.waiting() >= 0 && report.received() >= 0 &&
         std::ranges::all_of(report.results(), [](const wire::Result& result) {
           return result.reason() < kFinishReasonNames.size();
         });
}

bool IsValid(const wire::Envelope& envelope) {
  if (envelope.has_order()) return IsValid(envelope.order());
  if (envelope.has_report()) return IsValid(envelope.report());
  if (envelope.has_ending()) return wire::Ending::Cause_IsValid(envelope.ending().cause());
  return envelope.body_case() != wire::Envelope::BODY_NOT_SET;
}

}  // namespace

wire::Ending MakeEnding(wire::Ending::Cause cause, std::string_view message) {
  wire::Ending ending;
  ending.set_cause(cause);
  ending.set_message(message);
  return ending;
}

wire::Envelope Envelop(wire::Order order) {
  wire::Envelope envelope;
  *envelope.mutable_order() = std::move(order);
  return envelope;
}

wire::Envelope Envelop(wire::Report report) {
  wire::Envelope envelope;
  *envelope.mutable_report() = std::move(report);
  return envelope;
}

wire::Envelope Envelop(wire::Ending ending) {
  wire::Envelope envelope;
  *envelope.mutable_ending() = std::move(ending);
  return envelope;
}

wire::Envelope Probe() {
  wire::Envelope envelope;
  envelope.set_probe(true);
  return envelope;
}

wire::Envelope Heartbeat() {
  wire::Envelope envelope;
  envelope.set_heartbeat(true);
  return envelope;
}

absl::StatusOr<std::string> Encode(int sender, wire::Envelope envelope) {
  envelope.set_rank(sender);
  const size_t size = envelope.ByteSizeLong();
  if (size > INT_MAX) {
    return absl::ResourceExhaustedError(
        "an output row is above the limit of 2 GiB between replicas; lower --top-n-logprobs");
  }
  std::string bytes(size, '\0');
  envelope.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

std::optional<wire::Envelope> Decode(std::string_view bytes) {
  wire::Envelope envelope;
  if (bytes.size() > INT_MAX || !envelope.ParseFromString(bytes) || !IsValid(envelope))
    return std::nullopt;
  return envelope;
}

}  // namespace chorus::coordinator

#ifdef __SANITIZE_ADDRESS__
// Protobuf's headers poison a repeated field's unused capacity for ASan. Its library, built without
// ASan, then fills that capacity without unpoisoning it, which gives false reports.
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
#endif
