// A tokenizer's chain of decoders, arranged so that it can run one token at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/component.h"

namespace chorus::tokenization {

// A Replace, Metaspace or Strip decoder.
struct TextEdit {
  enum class Kind { kReplace, kStrip };

  Kind kind;
  std::string target;
  std::string replacement;
  std::string first_replacement;  // in the first piece, where Metaspace drops its marker
  size_t strip_start = 0;         // how many of `target` to strip, at most
  size_t strip_stop = 0;
};

// The members apply in order. Edits that follow `bytes` or the joining look at one character at a
// time and never at the end of the text, so a new token doesn't change how earlier ones read.
struct Decoder {
  enum class Bytes { kNone, kByteLevel, kByteFallback };

  // How SentencePiece decodes, which no chain of the others does.
  struct Pieces {
    bool byte_fallback = false;
    size_t leading_spaces = 0;  // how many of the first pieces lose one, while the text is empty
  };

  static absl::StatusOr<Decoder> Create(const Component& file);

  std::vector<TextEdit> token_edits;
  Bytes bytes = Bytes::kNone;
  std::vector<TextEdit> piece_edits;     // on each token, or run of fallback bytes
  std::string separator;                 // joins the pieces
  std::vector<TextEdit> text_edits;      // on the joined text
  std::optional<Pieces> sentence_piece;  // in place of all the above
};

}  // namespace chorus::tokenization
