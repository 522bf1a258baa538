// Parses one request as its bytes arrive, and refuses it as early as it can. It has no socket.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "server/http/guard.h"
#include "server/http/response.h"
#include "server/http/server.h"

namespace chorus::http {

inline constexpr size_t kMaxHeaderBytes = size_t{32} << 10;

class RequestReader {
 public:
  enum class Progress {
    kNeedsMore,
    kNeedsContinue,  // the client waits for "100 Continue" before it sends the body
    kDone,
    kRefused,
  };

  // `options` must outlive the reader.
  explicit RequestReader(const ServerOptions& options);
  ~RequestReader();

  // Removes what it uses from the front of `bytes`. Pass the rest again, with what arrives next.
  // Not after kDone or kRefused.
  Progress Read(std::string_view& bytes);

  size_t body_bytes() const;  // so far
  Framing framing() const;
  Request TakeRequest();                               // after kDone
  const Refusal& refusal() const { return refusal_; }  // after kRefused

 private:
  class Parser;

  std::optional<Refusal> CheckHead() const;
  Progress Refuse(Refusal refusal);

  const ServerOptions& options_;
  std::unique_ptr<Parser> parser_;
  Refusal refusal_;
};

}  // namespace chorus::http
