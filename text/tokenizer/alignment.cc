#include "text/tokenizer/alignment.h"

#include <string>

#include "text/tokenizer/unicode.h"
#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

// Walks over the code points of a text's compatibility decomposition, which all normal forms share.
class DecomposedCursor {
 public:
  explicit DecomposedCursor(std::string_view text) : text_(text) { Load(); }

  bool done() const { return offset_ == text_.size(); }
  // The byte offset of the first character that isn't fully consumed.
  size_t offset() const { return offset_; }
  bool at_space() const { return IsPythonSpace(DecodeUtf8(parts_).code_point); }

  void Advance() {
    parts_.erase(0, DecodeUtf8(parts_).length);
    if (!parts_.empty()) return;
    offset_ += DecodeUtf8(text_.substr(offset_)).length;
    Load();
  }

 private:
  void Load() {
    if (done()) return;
    parts_ = FirstCharacter(text_.substr(offset_));
    if (parts_.size() > 1) parts_ = ToNormalForm(parts_, NormalForm::kNfkd);
  }

  std::string_view text_;
  size_t offset_ = 0;
  std::string parts_;  // what is left of the character at `offset_`
};

}  // namespace

void AlignOffsets(std::string_view decoded, std::string_view source, std::span<size_t> offsets) {
  DecomposedCursor from(decoded);
  DecomposedCursor to(source);
  for (size_t& offset : offsets) {
    while (from.offset() < offset && !from.done() && !to.done()) {
      // A space that only one of the two texts has was added or dropped by the tokenizer.
      const bool from_space = from.at_space();
      const bool to_space = to.at_space();
      if (from_space || !to_space) from.Advance();
      if (to_space || !from_space) to.Advance();
    }
    offset = to.offset();
  }
}

}  // namespace chorus::tokenization
