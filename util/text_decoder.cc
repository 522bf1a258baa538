#include "util/text_decoder.h"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>

namespace chorus {
namespace {

using std::string_view_literals::operator""sv;

constexpr size_t kLongestMark = 4;

std::shared_ptr<void> OpenConverter(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) return nullptr;
  return {converter, iconv_close};
}

}  // namespace

bool TextDecoder::Knows(const std::string& encoding) {
  // After a slash come iconv's options, which would drop or replace characters in silence.
  return !encoding.empty() && encoding.find('/') == std::string::npos &&
         OpenConverter(encoding) != nullptr;
}

void TextDecoder::Append(std::string_view bytes, std::string& text) {
  pending_ += bytes;
  if (!started_ && pending_.size() >= kLongestMark) Start();
  if (started_) Drain(text);
}

void TextDecoder::Finish(std::string& text) {
  if (!started_) Start();
  Drain(text);
  if (!pending_.empty()) text += '\xFF';
  pending_.clear();
  if (converter_ == nullptr) return;
  // Some encodings hold a letter back, in case an accent follows.
  std::array<char, 16> rest{};
  char* out = rest.data();
  size_t room = rest.size();
  iconv(converter_.get(), nullptr, nullptr, &out, &room);
  text.append(rest.data(), out);
}

void TextDecoder::Start() {
  struct Mark {
    std::string_view bytes;
    const char* encoding;
  };
  started_ = true;
  for (const Mark& mark :
       {Mark{"\xFF\xFE\0\0"sv, "UTF-32LE"}, Mark{"\0\0\xFE\xFF"sv, "UTF-32BE"},
        Mark{"\xFF\xFE", "UTF-16LE"}, Mark{"\xFE\xFF", "UTF-16BE"}, Mark{"\xEF\xBB\xBF", ""}}) {
    if (!pending_.starts_with(mark.bytes)) continue;
    pending_.erase(0, mark.bytes.size());
    encoding_ = mark.encoding;
    break;
  }
  if (encoding_.empty()) return;
  converter_ = OpenConverter(encoding_);
  if (encoding_.starts_with("UTF-16")) unit_bytes_ = 2;
  if (encoding_.starts_with("UTF-32")) unit_bytes_ = 4;
}

void TextDecoder::Drain(std::string& text) {
  if (converter_ == nullptr) {
    text += pending_;
    pending_.clear();
    return;
  }
  char* in = pending_.data();
  size_t left = pending_.size();
  std::array<char, 4096> buffer;
  for (int error = 0; left > 0 && error != EINVAL;) {  // EINVAL: input ends mid-character
    char* out = buffer.data();
    size_t room = buffer.size();
    error = iconv(converter_.get(), &in, &left, &out, &room) == SIZE_MAX ? errno : 0;
    text.append(buffer.data(), out);
    if (error != EILSEQ) continue;
    text += '\xFF';
    in += std::min(unit_bytes_, left);
    left -= std::min(unit_bytes_, left);
  }
  pending_.erase(0, pending_.size() - left);
}

}  // namespace chorus
