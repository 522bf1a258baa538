#include "batch/journal/reader.h"

#include <algorithm>

#include "util/status.h"

namespace chorus::journal {
namespace {

constexpr int64_t kWindowRows = 1 << 15;
constexpr uint64_t kLargestGapInExtent = 1 << 18;

}  // namespace

absl::StatusOr<Reader> Reader::Open(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  RETURN_IF_ERROR(CheckFirstLine(file));
  Reader reader(std::move(file));
  RETURN_IF_ERROR(reader.Scan());
  return reader;
}

absl::Status Reader::VisitExtent(Extent extent,
                                 absl::FunctionRef<absl::Status(Record&, Extent)> visit) const {
  FrameReader frames(file_);
  frames.Seek(extent);
  for (;;) {
    ASSIGN_OR_RETURN(const std::optional<Frame> frame, frames.Next());
    if (!frame) return absl::OkStatus();
    if (std::optional<Record> record = Decode(frame->payload))
      RETURN_IF_ERROR(visit(*record, frame->extent));
  }
}

absl::Status Reader::Scan() {
  ASSIGN_OR_RETURN(size_, file_.Size());
  FrameReader frames(file_);
  frames.Seek({kFirstLine.size(), size_});
  ASSIGN_OR_RETURN(std::optional<Frame> frame, frames.Next());
  const std::optional<Record> first = frame ? Decode(frame->payload) : std::nullopt;
  const Job* job = first ? std::get_if<Job>(&*first) : nullptr;
  if (job == nullptr)
    return Invalid(file_.name(), " is damaged at its start, which says what job it belongs to");
  ASSIGN_OR_RETURN(identity_, Annotate(IdentityFromJson(ParseJson(job->identity).value_or(Json())),
                                       file_.name()));

  for (body_begin_ = end_ = frame->extent.end;;) {
    ASSIGN_OR_RETURN(frame, frames.Next());
    if (!frame) return absl::OkStatus();
    damaged_bytes_ += frame->extent.begin - end_;
    end_ = frame->extent.end;
    const std::optional<Record> record = Decode(frame->payload);
    if (!record) continue;
    contents_.Add(*record);
    const auto* row = std::get_if<FinishedRow>(&*record);
    if (row == nullptr) continue;
    std::vector<Extent>& extents = windows_[row->key.place / kWindowRows];
    if (extents.empty() || frame->extent.begin - extents.back().end > kLargestGapInExtent) {
      extents.push_back(frame->extent);
    }
    extents.back().end = end_;
  }
}

absl::Status Reader::VisitRecords(RecordVisitor visit) const {
  return VisitExtent({body_begin_, end_},
                     [&](Record& record, Extent) { return visit(std::move(record)); });
}

absl::Status Reader::VisitRows(absl::FunctionRef<absl::Status(const FinishedRow&)> visit) const {
  std::vector<Extent> frames_by_place;
  FrameReader frames(file_);
  for (const auto& [window, extents] : windows_) {
    frames_by_place.clear();
    const auto note = [&](const Record& record, Extent frame) {
      const auto* row = std::get_if<FinishedRow>(&record);
      if (row != nullptr && row->key.place / kWindowRows == window) {
        const size_t slot = row->key.place % kWindowRows;
        if (slot >= frames_by_place.size()) frames_by_place.resize(slot + 1);
        if (frames_by_place[slot].end == 0) frames_by_place[slot] = frame;
      }
      return absl::OkStatus();
    };
    for (const Extent extent : extents) RETURN_IF_ERROR(VisitExtent(extent, note));

    for (const Extent extent : frames_by_place) {
      if (extent.end == 0) continue;
      frames.Seek(extent);
      ASSIGN_OR_RETURN(const std::optional<Frame> frame, frames.Next());
      const std::optional<Record> record = frame ? Decode(frame->payload) : std::nullopt;
      const auto* row = record ? std::get_if<FinishedRow>(&*record) : nullptr;
      if (row == nullptr) return absl::DataLossError(file_.name() + " changed while it was read");
      RETURN_IF_ERROR(visit(*row));
    }
  }
  return absl::OkStatus();
}

}  // namespace chorus::journal
