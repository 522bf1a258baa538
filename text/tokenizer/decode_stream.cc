#include "text/tokenizer/decode_stream.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/decoder.h"
#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

// `left_to_strip` carries a Strip from one part of a piece to the next.
std::string Apply(const TextEdit& edit, std::string_view text, bool first_piece,
                  size_t& left_to_strip) {
  if (edit.kind == TextEdit::Kind::kReplace) {
    const std::string& replacement = first_piece ? edit.first_replacement : edit.replacement;
    return absl::StrReplaceAll(text, {{edit.target, replacement}});
  }
  while (left_to_strip > 0 && absl::ConsumePrefix(&text, edit.target)) --left_to_strip;
  if (!text.empty()) left_to_strip = 0;
  for (size_t left = edit.strip_stop; left > 0 && absl::ConsumeSuffix(&text, edit.target);) --left;
  return std::string(text);
}

std::string ApplyEach(const std::vector<TextEdit>& edits, std::string_view piece, bool first) {
  std::string text(piece);
  for (const TextEdit& edit : edits) {
    size_t left_to_strip = edit.strip_start;
    text = Apply(edit, text, first, left_to_strip);
  }
  return text;
}

// Whether `bytes` are the start of one character, and no more.
bool IsIncomplete(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  const DecodedChar first = DecodeUtf8(bytes);
  return !first.valid && first.length == bytes.size() && lead >= 0xC2 && lead <= 0xF4;
}

}  // namespace

std::optional<uint8_t> FallbackByte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

std::vector<std::string> CutAtStarts(std::string_view text, std::span<const size_t> starts) {
  // A stray byte can rewrite the text before it, so an earlier offset may no longer fit.
  std::vector<std::string> pieces(starts.size());
  for (size_t i = starts.size(), end = text.size(); i-- > 0;) {
    size_t start = std::min(starts[i], end);
    while (start > 0 && start < text.size() && IsContinuation(text[start])) --start;
    pieces[i] = text.substr(start, end - start);
    end = start;
  }
  return pieces;
}

DecodeStream::DecodeStream(const Decoder& decoder, bool inside) : decoder_(&decoder) {
  for (const TextEdit& edit : decoder.text_edits) {
    progress_.left_to_strip.push_back(edit.strip_start);
  }
  if (!inside) return;
  Append("a");
  text_.clear();
  inside_ = true;
}

size_t DecodeStream::Append(std::string_view token) {
  unchanged_ = text_.size();
  if (decoder_->sentence_piece) {
    AppendSentencePiece(token);
    return unchanged_;
  }
  const std::string piece = ApplyEach(decoder_->token_edits, token, tokens_++ == 0);
  if (decoder_->bytes == Decoder::Bytes::kByteLevel) {
    AppendByteLevel(piece);
  } else if (const auto byte = FallbackByte(piece);
             byte && decoder_->bytes == Decoder::Bytes::kByteFallback) {
    AppendFallbackByte(*byte);
  } else {
    EndRun();
    EmitPiece(piece);
  }
  return unchanged_;
}

std::string DecodeStream::Finish() && {
  if (decoder_->sentence_piece) {
    EmitPendingBytes(/*wait_for_more=*/false);
  } else if (decoder_->bytes != Decoder::Bytes::kByteLevel) {
    EndRun();
  } else if (!pending_.empty()) {
    Emit(kReplacementCharacter);
  }
  return std::move(text_);
}

void DecodeStream::AppendByteLevel(std::string_view token) {
  AppendTokenBytes(token, pending_);
  const std::string_view bytes = pending_;
  size_t ready = bytes.size() - std::min<size_t>(bytes.size(), 3);
  while (ready < bytes.size() && !IsIncomplete(bytes.substr(ready))) ++ready;
  Emit(RepairUtf8(bytes.substr(0, ready)));
  pending_.erase(0, ready);
}

void DecodeStream::AppendFallbackByte(uint8_t byte) {
  if (run_.length++ == 0) {
    run_.text_size = text_.size();
    run_.before = progress_;
    ++progress_.pieces;
  }
  if (run_.spoiled) {
    EmitPiece(kReplacementCharacter);
    return;
  }
  pending_ += static_cast<char>(byte);
  if (DecodeUtf8(pending_).valid) {
    Emit(pending_);
    pending_.clear();
  } else if (!IsIncomplete(pending_)) {
    SpoilRun();
  }
}

void DecodeStream::AppendSentencePiece(std::string_view token) {
  constexpr std::string_view kSpaceMarker = "\xE2\x96\x81";
  const Decoder::Pieces rules = decoder_->sentence_piece.value_or(Decoder::Pieces());
  if (const auto byte = FallbackByte(token); byte && rules.byte_fallback) {
    pending_ += static_cast<char>(*byte);
    EmitPendingBytes(/*wait_for_more=*/true);
    return;
  }
  EmitPendingBytes(/*wait_for_more=*/false);
  if (!inside_ && text_.empty() && tokens_++ < rules.leading_spaces)
    absl::ConsumePrefix(&token, kSpaceMarker);
  text_ += absl::StrReplaceAll(token, {{kSpaceMarker, " "}});
}

// SentencePiece replaces each stray byte, and keeps the characters around it.
void DecodeStream::EmitPendingBytes(bool wait_for_more) {
  while (!pending_.empty() && !(wait_for_more && IsIncomplete(pending_))) {
    const DecodedChar first = DecodeUtf8(pending_);
    const size_t length = first.valid ? first.length : 1;
    text_ += first.valid ? std::string_view(pending_).substr(0, length) : kReplacementCharacter;
    pending_.erase(0, length);
  }
}

void DecodeStream::SpoilRun() {
  text_.resize(run_.text_size);
  unchanged_ = run_.text_size;
  progress_ = run_.before;
  pending_.clear();
  run_.spoiled = true;
  for (size_t i = 0; i < run_.length; ++i) EmitPiece(kReplacementCharacter);
}

void DecodeStream::EndRun() {
  if (!pending_.empty()) SpoilRun();
  run_.length = 0;
  run_.spoiled = false;
}

void DecodeStream::EmitPiece(std::string_view piece) {
  if (progress_.pieces++ > 0) text_ += decoder_->separator;
  Emit(piece);
}

// Adds to the current piece.
void DecodeStream::Emit(std::string_view part) {
  std::string text = ApplyEach(decoder_->piece_edits, part, progress_.pieces == 1);
  for (size_t i = 0; i < decoder_->text_edits.size(); ++i) {
    text = Apply(decoder_->text_edits[i], text, /*first_piece=*/true, progress_.left_to_strip[i]);
  }
  text_ += text;
}

}  // namespace chorus::tokenization
