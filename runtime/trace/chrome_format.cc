#include "runtime/trace/chrome_format.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "util/json.h"

namespace chorus::trace {
namespace {

constexpr size_t kPieceBytes = 1 << 20;
constexpr auto kCategories = std::to_array<const char*>({"step", "op", "collective", "wait"});

void AppendMicroseconds(std::string& text, int64_t nanoseconds) {
  absl::StrAppend(&text, nanoseconds / 1000, ".", absl::Dec(nanoseconds % 1000, absl::kZeroPad3));
}

class EventText {
 public:
  // Perfetto takes process 0 for the kernel's idle task, and a thread's id for unique across
  // processes.
  explicit EventText(const RankTrack& track)
      : track_(track), host_(2 * track.rank + 1), device_(host_ + 1) {
    if (track.rank > 0) text_ = ",";
    absl::StrAppend(&text_, "\n", R"({"ph":"M","name":"process_name","pid":)", host_,
                    R"(,"args":{"name":)", QuoteJson(track.name), "}}");
    NameThread(host_, "host");
  }

  std::string& text() { return text_; }

  void Add(const TimedSpan& timed) {
    const bool is_step = timed.span.kind == SpanKind::kStep;
    if (is_step) {
      ++steps_;
      Open("C", "step", host_);
      AppendTime("ts", TraceTime(timed.host.begin));
      absl::StrAppend(&text_, R"(,"args":{"tokens":)", timed.span.details[0].value, "}}");
    }
    AddSlice(timed.span, host_, timed.host);
    if (!timed.device) return;
    if (!std::exchange(has_device_, true)) NameThread(device_, "device");
    AddSlice(timed.span, device_, *timed.device);
  }

 private:
  // A clock's error could put a rank's first spans before the start, where viewers drop them.
  int64_t TraceTime(int64_t time) const { return std::max<int64_t>(track_.to_trace_time(time), 0); }

  void Open(const char* phase, const char* name, int thread) {
    absl::StrAppend(&text_, ",\n", R"({"ph":")", phase, R"(","name":")", name, R"(","pid":)", host_,
                    R"(,"tid":)", thread);
  }

  void AppendTime(const char* key, int64_t nanoseconds) {
    absl::StrAppend(&text_, ",\"", key, "\":");
    AppendMicroseconds(text_, nanoseconds);
  }

  void NameThread(int thread, const char* name) {
    Open("M", "thread_name", thread);
    absl::StrAppend(&text_, R"(,"args":{"name":")", name, "\"}}");
  }

  void AddSlice(const Span& span, int thread, Interval interval) {
    Open("X", span.name, thread);
    absl::StrAppend(&text_, R"(,"cat":")", kCategories[static_cast<size_t>(span.kind)], "\"");
    const int64_t begin = TraceTime(interval.begin);
    AppendTime("ts", begin);
    AppendTime("dur", std::max<int64_t>(TraceTime(interval.end) - begin, 0));
    text_ += R"(,"args":{)";
    if (span.kind == SpanKind::kStep) absl::StrAppend(&text_, R"("step":)", steps_ - 1, ",");
    if (span.group != nullptr) absl::StrAppend(&text_, R"("group":")", span.group, "\",");
    for (const Detail& detail : span.details) {
      if (detail.name != nullptr)
        absl::StrAppend(&text_, "\"", detail.name, "\":", detail.value, ",");
    }
    if (text_.back() == ',') text_.pop_back();
    text_ += "}}";
  }

  const RankTrack& track_;
  const int host_;  // the id of its thread, and of the process
  const int device_;
  std::string text_;
  int64_t steps_ = 0;
  bool has_device_ = false;
};

}  // namespace

void FormatEvents(const RankTrack& track, const Recorder& recorder,
                  absl::FunctionRef<void(std::string_view)> write) {
  EventText events(track);
  recorder.ForEachSpan([&](const TimedSpan& timed) {
    if (events.text().size() >= kPieceBytes) {
      write(events.text());
      events.text().clear();
    }
    events.Add(timed);
  });
  write(events.text());
}

}  // namespace chorus::trace
