#include "coordinator/wire.h"

#include <climits>
#include <utility>

#include "messages.pb.h"

namespace chorus::coordinator {
namespace {

void Pack(Probe, proto::Envelope& envelope) { envelope.set_probe(true); }
void Pack(Heartbeat, proto::Envelope& envelope) { envelope.set_heartbeat(true); }
void Pack(Advance, proto::Envelope& envelope) { envelope.set_advance(true); }

void Pack(const Ending& ending, proto::Envelope& envelope) {
  envelope.mutable_ending()->set_cause(static_cast<uint32_t>(ending.cause));
  envelope.mutable_ending()->set_message(ending.message);
}

void Pack(const StopRequest& request, proto::Envelope& envelope) {
  envelope.set_stop_request(request.reason);
}

void Pack(const Order& order, proto::Envelope& envelope) {
  proto::Order& packed = *envelope.mutable_order();
  packed.set_recall(order.recall);
  packed.set_save(order.save);
  packed.set_stop(order.stop);
  packed.set_finish(order.finish);
  const Row* previous = nullptr;
  for (const Task& task : order.tasks) {
    proto::Task& out = *packed.add_tasks();
    out.set_place(task.place);
    out.set_sample(task.sample);
    out.set_progress(task.progress);
    if (std::exchange(previous, task.row.get()) == task.row.get()) continue;
    proto::Row& row = *out.mutable_row();
    row.set_index(task.row->index);
    row.set_origin(task.row->origin);
    row.set_text(task.row->text);
    row.set_error(task.row->error);
    row.set_kind(task.row->kind);
    row.set_first_among_json(task.row->first_among_json);
    row.set_digest(task.row->digest);
    row.mutable_json_columns()->Add(task.row->json_columns.begin(), task.row->json_columns.end());
  }
}

void Pack(Report& report, proto::Envelope& envelope) {
  proto::Report& packed = *envelope.mutable_report();
  packed.set_seats(report.state.seats);
  packed.set_waiting(report.state.waiting);
  packed.set_received(report.state.received);
  packed.set_generated_tokens(report.state.generated_tokens);
  packed.set_preemptions(report.state.counts.preemptions);
  packed.set_computed_tokens(report.state.counts.computed_tokens);
  packed.set_drafted_tokens(report.state.counts.drafted_tokens);
  packed.set_accepted_tokens(report.state.counts.accepted_tokens);
  packed.set_answers_recall(report.answers_recall);
  for (const int64_t place : report.returned) packed.add_returned(place);
  for (const std::string& notice : report.notices) packed.add_notices(notice);
  packed.set_answers_stop(report.answers_stop);
  for (Progress& progress : report.progress) {
    proto::Progress& out = *packed.add_progress();
    out.set_place(progress.place);
    out.set_first_token(progress.first_token);
    out.set_end_token(progress.end_token);
    out.set_bytes(std::move(progress.bytes));
  }
  for (Result& result : report.results) {
    proto::Result& out = *packed.add_results();
    out.set_place(result.place);
    out.set_text(std::move(result.text));
    out.set_problem(std::move(result.problem));
    out.set_ends_job(result.ends_job);
    out.set_reason(static_cast<uint32_t>(result.reason));
    out.set_cut_by_default_length(result.cut_by_default_length);
    out.set_prompt_tokens(result.prompt_tokens);
    out.set_cached_prompt_tokens(result.cached_prompt_tokens);
    out.set_generated_tokens(result.generated_tokens);
  }
}

std::optional<Body> Unpack(proto::Order& packed) {
  Order order{.recall = packed.recall(),
              .save = packed.save(),
              .stop = packed.stop(),
              .finish = packed.finish()};
  std::shared_ptr<const Row> row;
  for (proto::Task& task : *packed.mutable_tasks()) {
    if (task.has_row()) {
      proto::Row& in = *task.mutable_row();
      row = std::make_shared<const Row>(
          Row{.index = in.index(),
              .origin = in.origin(),
              .text = std::move(*in.mutable_text()),
              .error = in.error(),
              .kind = in.kind(),
              .first_among_json = in.first_among_json(),
              .digest = in.digest(),
              .json_columns = {in.json_columns().begin(), in.json_columns().end()}});
    }
    if (row == nullptr || task.place() < 0 || task.sample() < 0) return std::nullopt;
    order.tasks.push_back({task.place(), task.sample(), row, task.progress()});
  }
  return order;
}

std::optional<Body> Unpack(proto::Report& packed) {
  if (packed.seats() <= 0 || packed.waiting() < 0 || packed.received() < 0) return std::nullopt;
  Report report{.state = {.seats = packed.seats(),
                          .waiting = packed.waiting(),
                          .received = packed.received(),
                          .generated_tokens = packed.generated_tokens(),
                          .counts = {packed.preemptions(), packed.computed_tokens(),
                                     packed.drafted_tokens(), packed.accepted_tokens()}},
                .notices = {packed.notices().begin(), packed.notices().end()},
                .answers_recall = packed.answers_recall(),
                .returned = {packed.returned().begin(), packed.returned().end()},
                .answers_stop = packed.answers_stop()};
  for (const proto::Progress& in : packed.progress()) {
    report.progress.push_back({in.place(), in.first_token(), in.end_token(), in.bytes()});
  }
  for (proto::Result& in : *packed.mutable_results()) {
    if (in.reason() >= kFinishReasonNames.size()) return std::nullopt;
    report.results.push_back({.place = in.place(),
                              .text = std::move(*in.mutable_text()),
                              .problem = in.problem(),
                              .ends_job = in.ends_job(),
                              .reason = static_cast<FinishReason>(in.reason()),
                              .cut_by_default_length = in.cut_by_default_length(),
                              .prompt_tokens = in.prompt_tokens(),
                              .cached_prompt_tokens = in.cached_prompt_tokens(),
                              .generated_tokens = in.generated_tokens()});
  }
  return report;
}

std::optional<Body> Unpack(proto::Envelope& envelope) {
  switch (envelope.body_case()) {
    case proto::Envelope::kProbe:
      return Probe{};
    case proto::Envelope::kHeartbeat:
      return Heartbeat{};
    case proto::Envelope::kOrder:
      return Unpack(*envelope.mutable_order());
    case proto::Envelope::kReport:
      return Unpack(*envelope.mutable_report());
    case proto::Envelope::kEnding:
      if (envelope.ending().cause() > static_cast<uint32_t>(Ending::Cause::kStop)) break;
      return Ending{static_cast<Ending::Cause>(envelope.ending().cause()),
                    envelope.ending().message()};
    case proto::Envelope::kStopRequest:
      return StopRequest{envelope.stop_request()};
    case proto::Envelope::kAdvance:
      return Advance{};
    case proto::Envelope::BODY_NOT_SET:
      break;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::string> Encode(Message message) {
  proto::Envelope envelope;
  envelope.set_rank(message.rank);
  std::visit([&](auto& body) { Pack(body, envelope); }, message.body);
  if (envelope.ByteSizeLong() > INT_MAX) {
    return absl::ResourceExhaustedError(
        "an output row is above the limit of 2 GiB between replicas; lower --top-n-logprobs");
  }
  return envelope.SerializeAsString();
}

std::optional<Message> Decode(std::string_view bytes) {
  proto::Envelope envelope;
  if (bytes.size() > INT_MAX || !envelope.ParseFromString(bytes)) return std::nullopt;
  std::optional<Body> body = Unpack(envelope);
  if (!body) return std::nullopt;
  return Message{envelope.rank(), *std::move(body)};
}

}  // namespace chorus::coordinator

#ifdef __SANITIZE_ADDRESS__
// Protobuf's headers mark a repeated field's spare room for ASan, and its library, built without
// ASan, fills that room without unmarking it.
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
#endif
