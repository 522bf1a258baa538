// The bytes that wait to be written to a socket.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace chorus::http {

class Outbox {
 public:
  void Add(std::string bytes);
  size_t size() const { return front_.size() - written_ + back_.size(); }
  // Writes what the socket takes without waiting, and says how much that was. Nothing if the
  // connection is broken.
  std::optional<size_t> WriteTo(int descriptor);

 private:
  // New bytes gather in `back_`, so that many events take one write, and `front_` never moves.
  std::string front_;
  size_t written_ = 0;  // of `front_`
  std::string back_;
};

}  // namespace chorus::http
