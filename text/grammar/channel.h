// How chorus and its program chorus-grammar talk, over a socket that is that program's input.
#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <span>

#include "text/grammar/grammar.h"
#include "text/grammar/limits.h"

namespace chorus::grammars {

// The source's text follows, as a list.
struct Request {
  GrammarSource::Kind kind;
  int32_t may_start_with_space;
  CompileLimits limits;
};

// The program exits after any but the first two.
enum class Outcome : int32_t {
  kCompiled,  // the two lists of an Automaton follow
  kRefused,   // the reason follows, as a list
  kOutOfTime,
  kOutOfMemory,
  kCrashed,
};

// All of these return false once the other end is gone. Send is safe in a signal handler.
inline bool Send(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

inline bool Receive(int socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = recv(socket, bytes.data(), bytes.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

template <typename T>
bool SendValue(int socket, const T& value) {
  return Send(socket, std::as_bytes(std::span(&value, 1)));
}

template <typename T>
bool ReceiveValue(int socket, T& value) {
  return Receive(socket, std::as_writable_bytes(std::span(&value, 1)));
}

// A list is a string, or a vector of plain values.
template <typename List>
bool SendList(int socket, const List& list) {
  return SendValue<uint32_t>(socket, list.size()) && Send(socket, std::as_bytes(std::span(list)));
}

template <typename List>
bool ReceiveList(int socket, List& list) {
  uint32_t size = 0;
  if (!ReceiveValue(socket, size)) return false;
  list.resize(size);
  return Receive(socket, std::as_writable_bytes(std::span(list)));
}

}  // namespace chorus::grammars
