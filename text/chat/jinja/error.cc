#include "text/chat/jinja/error.h"

#include "util/utf8.h"

namespace chorus::jinja {

void Throw(Error::Cause cause, std::initializer_list<std::string_view> pieces) {
  constexpr size_t kMaxPieceBytes = 1000;  // A piece may quote a whole message.
  std::string message;
  for (const std::string_view piece : pieces) message += Abbreviate(piece, kMaxPieceBytes);
  throw Error(cause, message);
}

}  // namespace chorus::jinja
