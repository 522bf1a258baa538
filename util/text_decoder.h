// Turns a stream of bytes into UTF-8, with iconv.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace chorus {

// A byte-order mark says what the bytes are, and is dropped. Without one they are in the encoding
// that was named, or else UTF-8. Bytes that the encoding lacks come out as 0xFF, which is never
// valid UTF-8, so the caller's check finds them.
class TextDecoder {
 public:
  static bool Knows(const std::string& encoding);

  // `encoding` is empty, or one that it knows.
  explicit TextDecoder(std::string encoding = "") : encoding_(std::move(encoding)) {}

  void Append(std::string_view bytes, std::string& text);
  void Finish(std::string& text);
  // Once text has come out. Empty for UTF-8 that nobody named.
  const std::string& encoding() const { return encoding_; }

 private:
  void Start();
  void Drain(std::string& text);

  std::string encoding_;
  std::string pending_;
  bool started_ = false;
  size_t unit_bytes_ = 1;
  std::shared_ptr<void> converter_;  // null for UTF-8
};

}  // namespace chorus
