// A SentencePiece model, which that library loads and encodes with.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/fragment.h"
#include "text/tokenizer/tokenizer_file.h"

namespace chorus::tokenization {

class SentencePiece {
 public:
  static absl::StatusOr<std::unique_ptr<SentencePiece>> Load(const std::filesystem::path& file);
  ~SentencePiece();

  // The pieces and the special tokens, as a tokenizer.json with no merges would list them.
  absl::StatusOr<TokenizerFile> Describe() const;

  // The library decodes only whole texts, and stop words need a token at a time.
  Decoder MakeDecoder() const;

  // Appends the tokens of the text between two added tokens.
  absl::Status Encode(Fragment fragment, std::vector<TokenId>& ids) const;

 private:
  struct State;
  explicit SentencePiece(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace chorus::tokenization
