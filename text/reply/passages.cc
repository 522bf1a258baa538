#include "text/reply/passages.h"

#include "text/tokenizer/thinking.h"
#include "util/utf8.h"

namespace chorus::reply {

void Passages::Append(std::string_view more) {
  const std::string_view words = StripSpace(more);
  if (words.empty()) {
    (blank_ || trim_ == Trim::kBoth ? held_ : text_) += more;
    return;
  }
  const size_t begin = words.data() - more.data();
  held_ += more.substr(0, begin);
  if (blank_) {
    if (!text_.empty()) text_ += separator_;
    if (trim_ == Trim::kStart) held_.erase(0, held_.find_first_not_of(kSpaceBeforeAnswer));
    if (trim_ == Trim::kBoth) held_.clear();
    blank_ = false;
  }
  text_ += held_;
  text_ += words;
  held_.clear();
  (trim_ == Trim::kBoth ? held_ : text_) += more.substr(begin + words.size());
}

void Passages::StartNext() {
  held_.clear();
  blank_ = true;
}

}  // namespace chorus::reply
