#include "batch/job_trace.h"

#include <algorithm>

#include "batch/side_file.h"
#include "session/doctor/machine.h"
#include "util/draft_file.h"
#include "util/status.h"

namespace chorus {
namespace {

// The default limit on spans for all ranks together, so that a browser can still open the file.
constexpr int64_t kSpansOfJob = 1'000'000;
constexpr int64_t kLeastSpansOfRank = 20'000;

}  // namespace

absl::Status JobTrace::CheckPath() {
  if (!wanted()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      path_,
      PrepareSideFile({"--trace", options_.trace.path, "trace", trace::kTraceStart}, options_));
  return absl::OkStatus();
}

int64_t JobTrace::limit() const {
  return options_.trace.limit.value_or(std::max(kSpansOfJob / ranks_.size(), kLeastSpansOfRank));
}

absl::Status JobTrace::Start() {
  if (!wanted()) return absl::OkStatus();
  recorder_.emplace(*setup_.device.backend, limit());
  const absl::Status compared = recorder_->CompareClocks();
  RETURN_IF_ERROR(AgreeOnStatus(ranks_, compared));
  origin_ = trace::Now();
  RETURN_IF_ERROR(ranks_.Broadcast(BytesOfValue(origin_), 0));
  ASSIGN_OR_RETURN(start_, trace::CompareWithRankZero(ranks_));
  start_.reference -= origin_;
  setup_.observers.Add(*recorder_);
  unsaved_ = ranks_.rank() == 0;
  return absl::OkStatus();
}

absl::Status JobTrace::Finish() {
  if (!wanted()) return absl::OkStatus();
  setup_.observers.Remove(*recorder_);
  RETURN_IF_ERROR(recorder_->CompareClocks());
  ASSIGN_OR_RETURN(trace::ClockPair end, trace::CompareWithRankZero(ranks_));
  end.reference -= origin_;
  ASSIGN_OR_RETURN(const auto steps, AllGatherValue(ranks_, recorder_->steps()));
  gathering_ = true;

  const trace::RankTrack track{ranks_.rank(), RankName(), {start_, end}};
  if (ranks_.rank() > 0) return SendEvents(track);
  if (!unsaved_.exchange(false)) return absl::OkStatus();  // the process is about to exit
  RETURN_IF_ERROR(WriteFile(track, [this](Sink write) {
    for (int rank = 1; rank < ranks_.size(); ++rank) RETURN_IF_ERROR(ReceiveEvents(rank, write));
    return absl::OkStatus();
  }));
  NoteLimit(steps);
  return absl::OkStatus();
}

void JobTrace::SaveRankZero() {
  if (!unsaved_.exchange(false)) return;
  WriteFile({0, RankName(), trace::ClockMap(start_)}, [](Sink) {
    return absl::OkStatus();
  }).IgnoreError();
  if (ranks_.size() > 1)
    console_.Notice("the trace has only rank 0, as the ranks could not end together");
  NoteLimit(std::vector{recorder_->steps()});
}

void JobTrace::NoteUnused() {
  if (wanted()) console_.Notice("--trace has no effect, as no row is left to run");
}

std::string JobTrace::RankName() const {
  const Mesh& mesh = *setup_.mesh;
  std::string name = absl::StrCat("rank ", ranks_.rank(), " on ", doctor::HostName());
  for (const auto& [axis, noun] : {std::pair{Axis::kData, "replica"},
                                   {Axis::kPipeline, "stage"},
                                   {Axis::kTensor, "tensor rank"}}) {
    if (mesh.Size(axis) > 1)
      absl::StrAppend(&name, ", ", noun, " ", mesh.Coordinate(axis, ranks_.rank()));
  }
  return name;
}

// Waits for rank 0's request, so that rank 0 holds one chunk at a time. An empty chunk is the last.
absl::Status JobTrace::SendEvents(const trace::RankTrack& track) {
  int64_t turn = 0;
  absl::Status status = ranks_.Receive(BytesOfValue(turn), 0);
  const auto send = [&](std::string_view piece) {
    int64_t size = std::ssize(piece);
    if (status.ok()) status = ranks_.Send(BytesOfValue(size), 0);
    if (status.ok() && size > 0) status = ranks_.Send(std::as_bytes(std::span(piece)), 0);
  };
  trace::FormatEvents(track, *recorder_, send);
  send("");
  return status;
}

absl::Status JobTrace::ReceiveEvents(int rank, Sink write) {
  int64_t size = 0;
  RETURN_IF_ERROR(ranks_.Send(BytesOfValue(size), rank));
  for (std::string piece;;) {
    RETURN_IF_ERROR(ranks_.Receive(BytesOfValue(size), rank));
    if (size == 0) return absl::OkStatus();
    piece.resize(size);
    RETURN_IF_ERROR(ranks_.Receive(std::as_writable_bytes(std::span(piece)), rank));
    write(piece);
  }
}

absl::Status JobTrace::WriteFile(const trace::RankTrack& track,
                                 absl::FunctionRef<absl::Status(Sink)> write_others) {
  DraftFile file(path_);
  const auto write = [&](std::string_view piece) { file.Write(piece); };
  write(trace::kTraceStart);
  trace::FormatEvents(track, *recorder_, write);
  RETURN_IF_ERROR(write_others(write));
  write(trace::kTraceEnd);
  if (const absl::Status status = file.Publish(); status.ok()) {
    console_.Line("trace     " + options_.trace.path);
  } else {
    console_.Error(absl::StrCat("--trace: ", status.message()));
  }
  return absl::OkStatus();
}

void JobTrace::NoteLimit(std::span<const trace::StepCounts> ranks) {
  const auto cut =
      std::ranges::find_if(ranks, [](const auto& steps) { return steps.whole < steps.all; });
  if (cut == ranks.end()) return;
  console_.Notice(absl::StrCat("the trace reached its limit of ", limit(),
                               " spans a rank: of rank ", cut - ranks.begin(), "'s ", cut->all,
                               " steps it has the first ", cut->kept, ", and the ops of the first ",
                               cut->whole, "; see --trace-limit"));
}

}  // namespace chorus
