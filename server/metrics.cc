#include "server/metrics.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tasks/results.h"

namespace chorus::server {
namespace {

class MetricsWriter {
 public:
  explicit MetricsWriter(std::string_view model) : model_label_(Label("model_name", model)) {}

  static std::string Label(std::string_view name, const absl::AlphaNum& value) {
    return absl::StrCat(
        name, "=\"",
        absl::StrReplaceAll(value.Piece(), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}), "\"");
  }

  void Begin(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    absl::StrAppend(&text_, "# HELP ", name, " ", help, "\n# TYPE ", name, " ", type, "\n");
  }
  // A sample of the metric that has begun last.
  template <typename Number>
  void Add(Number value, std::string_view label = "", std::string_view suffix = "") {
    absl::StrAppendFormat(&text_, "%s%s{%s%s%s} %.15g\n", name_, suffix, model_label_,
                          label.empty() ? "" : ",", label, static_cast<double>(value));
  }
  template <typename Number>
  void Single(std::string_view name, std::string_view type, std::string_view help, Number value) {
    Begin(name, type, help);
    Add(value);
  }

  std::string Take() && { return std::move(text_); }

 private:
  const std::string model_label_;
  std::string_view name_;
  std::string text_;
};

std::string_view FinishedReason(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEos:
    case FinishReason::kStop:
      return "stop";
    case FinishReason::kLength:
    case FinishReason::kTime:
      return "length";
    case FinishReason::kInterrupted:
      return "abort";
    default:
      return "error";
  }
}

}  // namespace

void Metrics::CountResult(const wire::Result& result) {
  ++finished_[FinishedReason(ReasonOf(result))];
  if (result.seconds() > 0) usage_ += UsageOf(result);  // else its prompt was never computed
}

void Metrics::CountCall(double seconds) {
  ++calls_;
  call_seconds_ += seconds;
  for (size_t i = 0; i < kSecondsBuckets.size(); ++i)
    calls_within_[i] += seconds <= kSecondsBuckets[i] ? 1 : 0;
}

std::string Metrics::Text(const Now& now) const {
  using Replica = coordinator::TaskBoard::Replica;
  constexpr auto kLabel = &MetricsWriter::Label;
  MetricsWriter out(now.model);
  const auto for_each_replica = [&](std::string_view name, std::string_view type,
                                    std::string_view help, auto value_of) {
    out.Begin(name, type, help);
    for (size_t i = 0; i < now.replicas.size(); ++i)
      out.Add(std::invoke(value_of, now.replicas[i]), kLabel("engine", i));
  };
  int64_t running = 0;
  for (const Replica& replica : now.replicas) running += replica.running;

  for_each_replica("vllm:num_requests_running", "gauge", "Sequences that have a seat.",
                   &Replica::running);
  out.Single("vllm:num_requests_waiting", "gauge", "Sequences that wait for one.",
             std::max<int64_t>(now.open_sequences - running, 0));
  for_each_replica("vllm:kv_cache_usage_perc", "gauge",
                   "The share of the KV cache that sequences hold, from 0 to 1.",
                   &Replica::cache_usage);
  for_each_replica("vllm:generation_tokens_total", "counter", "Tokens generated.",
                   &Replica::generated_tokens);
  for_each_replica("vllm:num_preemptions_total", "counter",
                   "Sequences that lost their seat to a full cache.",
                   [](const Replica& replica) { return replica.counts.preemptions; });
  out.Single("vllm:prompt_tokens_total", "counter", "Prompt tokens of finished sequences.",
             usage_.prompt_tokens);
  out.Single("vllm:prompt_tokens_cached_total", "counter", "Those that the prefix cache had.",
             usage_.cached_prompt_tokens);
  out.Begin("vllm:request_success_total", "counter", "Finished sequences.");
  for (const auto& [reason, count] : finished_) out.Add(count, kLabel("finished_reason", reason));

  out.Begin("vllm:e2e_request_latency_seconds", "histogram",
            "From a request's arrival to its last token.");
  for (size_t i = 0; i < kSecondsBuckets.size(); ++i)
    out.Add(calls_within_[i], kLabel("le", kSecondsBuckets[i]), "_bucket");
  out.Add(calls_, kLabel("le", "+Inf"), "_bucket");
  out.Add(call_seconds_, "", "_sum");
  out.Add(calls_, "", "_count");

  out.Begin("chorus:http_responses_total", "counter", "Responses, by their status.");
  for (const auto& [status, count] : responses_) out.Add(count, kLabel("status", status));
  out.Single("chorus:disconnects_total", "counter", "Requests whose client left before the answer.",
             disconnects_);
  out.Single("chorus:paused", "gauge", "1 while generation is paused.", now.paused);
  out.Single("chorus:memory_released", "gauge", "1 while memory is released.", now.released);
  out.Begin("chorus:weights_info", "gauge", "The version of the weights.");
  out.Add(1, kLabel("weight_version", now.weight_version));
  return std::move(out).Take();
}

}  // namespace chorus::server
