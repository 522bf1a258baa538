#include "data/input/text/decompressor.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <new>

#include "util/status.h"

namespace chorus {
namespace {

class Gzip final : public Decompressor {
 public:
  Gzip() {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() override { inflateEnd(&stream_); }

  absl::StatusOr<size_t> Run(std::string_view& input, std::span<char> output) override {
    if (whole_) {
      while (input.starts_with('\0')) input.remove_prefix(1);  // zero padding after a stream
      if (input.empty()) return 0;
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = output.size();
    const int result = inflate(&stream_, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      return Invalid("gzip: ", stream_.msg != nullptr ? stream_.msg : zError(result));
    }
    whole_ = result == Z_STREAM_END;
    input.remove_prefix(input.size() - stream_.avail_in);
    return output.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
};

class Zstd final : public Decompressor {
 public:
  Zstd() {
    if (context_ == nullptr) throw std::bad_alloc();
    // Some public dumps are made with --long=31.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);
  }

  absl::StatusOr<size_t> Run(std::string_view& input, std::span<char> output) override {
    if (whole_ && input.empty()) return 0;
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(result) != 0) return Invalid("zstd: ", ZSTD_getErrorName(result));
    whole_ = result == 0;
    input.remove_prefix(in.pos);
    return out.pos;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<Decompressor> Decompressor::For(std::string_view start) {
  if (start.starts_with("\x1F\x8B")) return std::make_unique<Gzip>();
  // The second magic number is a skippable frame, with which pzstd's files begin.
  if (start.starts_with("\x28\xB5\x2F\xFD") || start.starts_with("\x50\x2A\x4D\x18")) {
    return std::make_unique<Zstd>();
  }
  return nullptr;
}

}  // namespace chorus
