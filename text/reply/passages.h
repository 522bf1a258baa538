// Strips and joins passages of text as their characters come, and never takes any of it back.
#pragma once

#include <string>
#include <string_view>

namespace chorus::reply {

// A passage that is all white space is left out.
class Passages {
 public:
  enum class Trim {
    kNothing,
    kStart,  // only kSpaceBeforeAnswer
    kBoth,   // as StripSpace does
  };

  explicit Passages(Trim trim, std::string separator = "")
      : trim_(trim), separator_(std::move(separator)) {}

  // Adds whole characters to the current passage.
  void Append(std::string_view more);
  void StartNext();

  // Whether the current passage is all white space so far.
  bool blank() const { return blank_; }
  // It lacks white space that may yet be stripped.
  std::string_view text() const { return text_; }

 private:
  Trim trim_;
  std::string separator_;
  std::string text_;
  std::string held_;
  bool blank_ = true;
};

}  // namespace chorus::reply
