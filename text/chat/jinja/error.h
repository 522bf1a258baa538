// The exception that unwinds a compilation or a render. Template turns it into an absl::Status.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace chorus::jinja {

class Error : public std::runtime_error {
 public:
  enum class Cause {
    kInvalid,      // Python raises too
    kUnsupported,  // Python has the feature and we don't
    kLimit,
  };

  Error(Cause cause, const std::string& message) : std::runtime_error(message), cause_(cause) {}

  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

[[noreturn]] void Throw(Error::Cause cause, std::initializer_list<std::string_view> pieces);

template <typename... Pieces>
[[noreturn]] void Fail(const Pieces&... pieces) {
  Throw(Error::Cause::kInvalid, {pieces...});
}

template <typename... Pieces>
[[noreturn]] void FailUnsupported(const Pieces&... feature) {
  Throw(Error::Cause::kUnsupported, {feature..., " is not supported"});
}

template <typename... Pieces>
[[noreturn]] void FailLimit(const Pieces&... pieces) {
  Throw(Error::Cause::kLimit, {pieces...});
}

}  // namespace chorus::jinja
