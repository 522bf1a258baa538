// Builds the decoded text a token at a time, in amortised time proportional to the token.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace chorus::tokenization {

struct Decoder;

// The byte that a token like "<0x0A>" stands for.
std::optional<uint8_t> FallbackByte(std::string_view token);

// The parts of `text` for consecutive tokens, the last of which ends it. `starts` are the sizes
// that a DecodeStream's text had before each of them.
std::vector<std::string> CutAtStarts(std::string_view text, std::span<const size_t> starts);

class DecodeStream {
 public:
  // `decoder` outlives the stream.
  // With `inside`, the tokens read as they do after other text, where no decoder drops a space.
  explicit DecodeStream(const Decoder& decoder, bool inside = false);

  // Returns how many leading bytes of text() are as before. That is all of them, unless the token
  // spoils a run of fallback bytes: `tokenizers` then shows every byte of the run as U+FFFD.
  size_t Append(std::string_view token);

  // Valid UTF-8. It leaves out a last character that more bytes could still complete.
  std::string_view text() const { return text_; }

  // The start of text() that no later token can change.
  std::string_view settled_text() const {
    return text().substr(0, run_.length > 0 && !run_.spoiled ? run_.text_size : text_.size());
  }

  // Whether text() is all settled, and no character is unfinished.
  bool is_settled() const { return pending_.empty() && (run_.length == 0 || run_.spoiled); }

  // The whole text, with that character replaced.
  std::string Finish() &&;

 private:
  struct Progress {
    size_t pieces = 0;
    std::vector<size_t> left_to_strip;  // for each of the decoder's text_edits
  };

  // Consecutive fallback bytes, and what is needed to take their text back.
  struct ByteRun {
    size_t length = 0;
    bool spoiled = false;
    size_t text_size = 0;
    Progress before;
  };

  void AppendByteLevel(std::string_view token);
  void AppendFallbackByte(uint8_t byte);
  void AppendSentencePiece(std::string_view token);
  void EmitPendingBytes(bool wait_for_more);
  void SpoilRun();
  void EndRun();
  void EmitPiece(std::string_view piece);
  void Emit(std::string_view part);

  const Decoder* decoder_;
  std::string text_;
  std::string pending_;  // the start of a character
  size_t unchanged_ = 0;
  size_t tokens_ = 0;
  bool inside_ = false;
  Progress progress_;
  ByteRun run_;
};

}  // namespace chorus::tokenization
