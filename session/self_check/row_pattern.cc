#include "session/self_check/row_pattern.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/check/values.h"
#include "util/status.h"

namespace chorus::doctor {
namespace {

// The bytes of the first kPatternRows rows of a tensor like `like`.
std::vector<std::byte> EncodePattern(const Tensor& like, RowPattern pattern) {
  Tensor period = like.FirstRows(kPatternRows);
  std::vector<std::byte> bytes(period.bytes().size());
  period.data = bytes.data();
  check::Values values(like.columns);
  for (int64_t phase = 0; phase < kPatternRows; ++phase) {
    for (int64_t column = 0; column < like.columns; ++column) {
      values[column] = pattern(phase, column);
    }
    ConvertValues(values.data(), DType::kF32, period.row<std::byte>(phase), like.dtype,
                  like.columns);
  }
  return bytes;
}

}  // namespace

void WritePattern(Backend& backend, const Tensor& tensor, RowPattern pattern) {
  const std::vector<std::byte> period = EncodePattern(tensor, pattern);
  const std::span<std::byte> all = tensor.bytes();
  size_t done = std::min(period.size(), all.size());
  backend.Upload(std::span(period).first(done), all.data());
  for (; done < all.size(); done *= 2) {
    backend.Copy(all.first(std::min(done, all.size() - done)), all.data() + done);
  }
}

absl::Status ExpectPattern(Backend& backend, const Tensor& tensor, Range rows, RowPattern pattern) {
  const std::vector<std::byte> period = EncodePattern(tensor, pattern);
  const size_t pitch = period.size() / kPatternRows;
  ASSIGN_OR_RETURN(const Buffer host, backend.AllocateOnHost(rows.size() * pitch));
  RETURN_IF_ERROR(backend.Fetch(tensor.Rows(rows).bytes(), host.data()));
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const std::byte* actual = host.data() + (row - rows.begin) * pitch;
    const std::byte* expected = &period[row % kPatternRows * pitch];
    if (std::memcmp(actual, expected, tensor.columns * SizeOf(tensor.dtype)) == 0) continue;
    const auto decode = [&](const std::byte* bytes) {
      check::Values values(tensor.columns);
      ConvertValues(bytes, tensor.dtype, values.data(), DType::kF32, values.size());
      return values;
    };
    RETURN_IF_ERROR(Annotate(check::Compare(decode(actual), decode(expected), 0),
                             absl::StrCat("row ", row, " of ", tensor.rows)));
  }
  return absl::OkStatus();
}

}  // namespace chorus::doctor
