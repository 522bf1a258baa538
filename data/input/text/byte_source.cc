#include "data/input/text/byte_source.h"

#include <poll.h>

#include <thread>

#include "util/status.h"
#include "util/stop_watcher.h"

namespace chorus {
namespace {

class FileBytes final : public ByteSource {
 public:
  explicit FileBytes(File file) : file_(std::move(file)), size_(file_.Size().value_or(0)) {}

  absl::StatusOr<std::optional<size_t>> Read(std::span<char> buffer,
                                             std::chrono::milliseconds wait) override {
    pollfd readable{.fd = file_.descriptor(), .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(wait.count())) <= 0) return std::nullopt;
    ASSIGN_OR_RETURN(const size_t count, file_.ReadSome(buffer));
    if (count == 0 && size_ == 0) {
      // Ctrl-C also ends a pipe's writer, perhaps just before the signal reaches us.
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      if (StopWatcher::PendingSignal() != nullptr) return std::nullopt;
    }
    read_ += count;
    return count;
  }

  std::optional<double> FractionRead() const override {
    return size_ > 0 ? std::optional(1.0 * read_ / size_) : std::nullopt;
  }

 private:
  File file_;
  uint64_t size_;
  uint64_t read_ = 0;
};

}  // namespace

std::unique_ptr<ByteSource> ByteSource::Of(File file) {
  return std::make_unique<FileBytes>(std::move(file));
}

}  // namespace chorus
