#include "batch/journal/weights_digest.h"

#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>

#include "absl/strings/str_join.h"
#include "models/locate/megatron_model.h"
#include "util/digest.h"
#include "util/status.h"

namespace chorus::journal {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPieceBytes = 1 << 20;  // stored digests depend on it
constexpr int64_t kPiecesPerThread = 256;
constexpr int64_t kMostThreads = 8;
constexpr int kMostStampedFiles = 50'000;

// A tensor, cut into pieces of whole rows.
struct CutTensor {
  int64_t pieces() const { return CeilDiv(rows, rows_per_piece); }

  std::string name;
  uint64_t seed = 0;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t row_bytes = 0;
  int64_t rows_per_piece = 1;
};

std::vector<CutTensor> CutTensors(const Checkpoint& checkpoint) {
  std::vector<std::string> names = checkpoint.Names();
  std::ranges::sort(names);
  std::vector<CutTensor> tensors;
  for (std::string& name : names) {
    // Skip an unreadable tensor. If the model needs it, loading the weights reports the error.
    const absl::StatusOr<StoredTensor> stored = checkpoint.Describe(name);
    if (!stored.ok() || stored->shape.empty() || std::ranges::count(stored->shape, 0) > 0) continue;
    const std::vector<int64_t>& shape = stored->shape;
    CutTensor tensor{.seed = Digest(absl::StrCat(name, " ", NameOf(stored->dtype), " ",
                                                 absl::StrJoin(shape, " ")))};
    tensor.name = std::move(name);
    tensor.columns = shape.size() > 1 ? shape.back() : 1;
    tensor.rows =
        std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()) / tensor.columns;
    tensor.row_bytes = tensor.columns * SizeOf(stored->dtype);
    tensor.rows_per_piece = CeilDiv(kPieceBytes, tensor.row_bytes);
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

// Sums the pieces' digests, so the result doesn't depend on how ranks and threads share them.
absl::StatusOr<uint64_t> DigestPieces(const Checkpoint& checkpoint,
                                      std::span<const CutTensor> tensors, Range pieces) {
  uint64_t sum = 0;
  std::string bytes;
  int64_t piece = 0;
  for (const CutTensor& tensor : tensors) {
    for (int64_t row = 0; row < tensor.rows; row += tensor.rows_per_piece) {
      if (!pieces.contains(piece++)) continue;
      const Range rows = {row, std::min(row + tensor.rows_per_piece, tensor.rows)};
      bytes.resize(rows.size() * tensor.row_bytes);
      RETURN_IF_ERROR(checkpoint.Read(tensor.name, rows, {0, tensor.columns},
                                      std::as_writable_bytes(std::span(bytes))));
      sum += Digest(bytes, tensor.seed + row);
    }
  }
  return sum;
}

absl::StatusOr<uint64_t> DigestShare(const ModelFolder& folder, const ModelConfig& config,
                                     World& world) {
  ASSIGN_OR_RETURN(const auto checkpoint, OpenWeights(folder, config));
  const std::vector<CutTensor> tensors = CutTensors(*checkpoint);
  int64_t pieces = 0;
  for (const CutTensor& tensor : tensors) pieces += tensor.pieces();
  const Range mine = Share(pieces, world.all().rank(), world.all().size());
  const int64_t cores = std::thread::hardware_concurrency() / world.node().size();
  const int64_t threads =
      std::clamp<int64_t>(std::min(cores, mine.size() / kPiecesPerThread), 1, kMostThreads);
  const auto share = [&](int64_t thread) {
    return Share(mine.size(), thread, threads) + mine.begin;
  };

  std::vector<std::future<absl::StatusOr<uint64_t>>> others;
  for (int64_t thread = 1; thread < threads; ++thread) {
    others.push_back(std::async(std::launch::async, [&, thread]() -> absl::StatusOr<uint64_t> {
      ASSIGN_OR_RETURN(const auto own, OpenWeights(folder, config));  // not thread-safe
      return DigestPieces(*own, tensors, share(thread));
    }));
  }
  ASSIGN_OR_RETURN(uint64_t sum, DigestPieces(*checkpoint, tensors, share(0)));
  for (auto& other : others) {
    ASSIGN_OR_RETURN(const uint64_t part, other.get());
    sum += part;
  }
  return sum;
}

}  // namespace

std::string StampWeights(const ModelFolder& folder) {
  const fs::path root = folder.megatron ? folder.megatron->save.folder : folder.path;
  uint64_t sum = 0;
  int files = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(root, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    struct stat info{};
    if (++files > kMostStampedFiles) return "";
    if (stat(entry->path().c_str(), &info) != 0) continue;
    sum +=
        Digest(absl::StrCat(entry->path().lexically_relative(root).string(), " ", info.st_ino, " ",
                            info.st_size, " ", info.st_mtim.tv_sec, ".", info.st_mtim.tv_nsec, " ",
                            info.st_ctim.tv_sec, ".", info.st_ctim.tv_nsec));
  }
  return error ? "" : HexDigest(sum);
}

absl::StatusOr<std::string> DigestWeights(const ModelFolder& folder, const ModelConfig& config,
                                          World& world) {
  const absl::StatusOr<uint64_t> mine = DigestShare(folder, config, world);
  ASSIGN_OR_RETURN(const std::vector<uint64_t> all, AllGatherValue(world.all(), mine.value_or(0)));
  RETURN_IF_ERROR(mine.status());
  return HexDigest(std::accumulate(all.begin(), all.end(), uint64_t{0}));
}

}  // namespace chorus::journal
