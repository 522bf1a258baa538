#include "text/tokenizer/decoder.h"

#include <algorithm>

#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/unicode.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

absl::StatusOr<TextEdit> ReadEdit(const Component& step, std::string_view type) {
  TextEdit edit{TextEdit::Kind::kReplace};
  if (type == "Replace") {
    ASSIGN_OR_RETURN(const Component pattern, step.Member("pattern"));
    if (pattern.Find("Regex")) return Unsupported(pattern.name(), ": a Regex is not supported");
    ASSIGN_OR_RETURN(edit.target, pattern.String("String"));
    if (edit.target.empty()) return Unsupported(pattern.name(), " must not be empty");
    ASSIGN_OR_RETURN(edit.replacement, step.String("content"));
    edit.first_replacement = edit.replacement;
  } else if (type == "Metaspace") {
    ASSIGN_OR_RETURN(const Metaspace options, Metaspace::Read(step));
    edit.target = options.marker;
    edit.replacement = " ";
    edit.first_replacement = options.prepend == Metaspace::Prepend::kNever ? " " : "";
  } else if (type == "Strip") {
    edit.kind = TextEdit::Kind::kStrip;
    ASSIGN_OR_RETURN(edit.target, step.Character("content"));
    ASSIGN_OR_RETURN(edit.strip_start, step.Count("start"));
    ASSIGN_OR_RETURN(edit.strip_stop, step.Count("stop"));
  } else {
    return step.UnsupportedType(
        "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, Sequence");
  }
  return edit;
}

absl::Status AddEdit(const Component& step, const TextEdit& edit, bool joined, Decoder& decoder) {
  if (!joined && decoder.bytes == Decoder::Bytes::kNone) {
    decoder.token_edits.push_back(edit);
    return absl::OkStatus();
  }
  if (FirstCharacter(edit.target) != edit.target) {
    return Unsupported(step.name(), ": a Replace of several characters is supported only before ",
                       "ByteFallback, ByteLevel and Fuse");
  }
  if (edit.kind == TextEdit::Kind::kStrip && (!joined || edit.strip_stop > 0)) {
    return Unsupported(step.name(), ": Strip is not supported between ByteFallback and Fuse, or ",
                       "at the end of joined text");
  }
  (joined ? decoder.text_edits : decoder.piece_edits).push_back(edit);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Decoder> Decoder::Create(const Component& file) {
  ASSIGN_OR_RETURN(const std::vector<Component> steps, file.Steps("decoder", "decoders"));
  Decoder decoder;
  if (!file.Find("decoder")) decoder.separator = " ";
  bool joined = false;
  double growth = 1;
  for (const Component& step : steps) {
    ASSIGN_OR_RETURN(const std::string type, step.String("type"));
    if (type == "Fuse") {
      joined = true;
    } else if (type == "ByteLevel" || type == "ByteFallback") {
      if (joined || decoder.bytes != Bytes::kNone) {
        return Unsupported(step.name(), ": ", type,
                           " is not supported after ByteFallback, ByteLevel or Fuse");
      }
      joined = type == "ByteLevel";
      decoder.bytes = joined ? Bytes::kByteLevel : Bytes::kByteFallback;
    } else {
      ASSIGN_OR_RETURN(const TextEdit edit, ReadEdit(step, type));
      RETURN_IF_ERROR(AddEdit(step, edit, joined, decoder));
      growth *= std::max(1.0, static_cast<double>(edit.replacement.size()) / edit.target.size());
    }
  }
  if (growth > kMaxTextGrowth) {
    return Invalid("decoder can make the text over ", kMaxTextGrowth, " times longer");
  }
  return decoder;
}

}  // namespace chorus::tokenization
