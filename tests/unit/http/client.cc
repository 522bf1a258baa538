#include "tests/unit/http/client.h"

#include <gtest/gtest.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace chorus::http {

std::string Get(std::string_view path, std::string_view fields) {
  return absl::StrCat("GET ", path, " HTTP/1.1\r\nHost: localhost\r\n", fields, "\r\n");
}

std::string PostHeader(size_t length, std::string_view fields) {
  return absl::StrCat("POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: ", length, "\r\n",
                      fields, "\r\n");
}

std::string PostOf(std::string_view body, std::string_view fields) {
  return absl::StrCat(PostHeader(body.size(), fields), body);
}

Client::Client(const std::string& url, bool connects) {
  const size_t start = url.find("//") + 2, colon = url.rfind(':');
  host_ = url.substr(start, colon - start);
  port_ = url.substr(colon + 1);
  const bool is_v6 = host_.starts_with('[');
  if (is_v6) host_ = host_.substr(1, host_.size() - 2);
  descriptor_ = socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const timeval patience{.tv_sec = 60};
  setsockopt(descriptor_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(descriptor_, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  const int on = 1;
  setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connects && !Connect()) ADD_FAILURE() << "cannot connect to " << url;
}

bool Client::Connect() {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* address = nullptr;
  if (getaddrinfo(host_.c_str(), port_.c_str(), &hints, &address) != 0) return false;
  const bool connected = connect(descriptor_, address->ai_addr, address->ai_addrlen) == 0;
  freeaddrinfo(address);
  return connected;
}

bool Client::Send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

void Client::StopSending() { shutdown(descriptor_, SHUT_WR); }

void Client::Close() {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
}

Reply Client::ReadHeader() {
  Reply reply;
  const std::string first = TakeLine();
  if (!first.starts_with("HTTP/1.1 ")) return reply;
  reply.status = std::stoi(first.substr(9));
  for (std::string line = TakeLine(); !line.empty(); line = TakeLine()) {
    const size_t colon = line.find(": ");
    reply.fields[absl::AsciiStrToLower(line.substr(0, colon))] = line.substr(colon + 2);
  }
  return reply;
}

Reply Client::Read() {
  Reply reply = ReadHeader();
  if (reply.status < 200) return reply;
  if (reply.fields.contains("content-length")) {
    reply.body = Take(std::stoul(reply.fields["content-length"]));
  } else if (reply.fields.contains("transfer-encoding")) {
    for (std::string chunk = ReadChunk(); !chunk.empty(); chunk = ReadChunk()) reply.body += chunk;
  } else {
    reply.body = ReadToEnd();
    ended_ = false;
  }
  reply.complete = !ended_;
  return reply;
}

Reply Client::Ask(std::string_view request) {
  EXPECT_TRUE(Send(request));
  return Read();
}

std::string Client::ReadChunk() {
  const std::string size = TakeLine();
  if (size.empty()) return "";
  std::string chunk = Take(std::stoul(size, nullptr, 16));
  EXPECT_EQ(TakeLine(), "");
  return chunk;
}

std::string Client::ReadToEnd() { return Take(std::string::npos); }

bool Client::Fill() {
  char buffer[1 << 16];
  const ssize_t count = recv(descriptor_, buffer, sizeof buffer, 0);
  if (count < 0 && errno == EAGAIN) ADD_FAILURE() << "the server is silent";
  if (count > 0) input_.append(buffer, count);
  ended_ = count <= 0;
  return !ended_;
}

std::string Client::Take(size_t count) {
  while (input_.size() < count && Fill()) {
  }
  std::string taken = input_.substr(0, count);
  input_.erase(0, count);
  return taken;
}

std::string Client::TakeLine() {
  while (input_.find("\r\n") == std::string::npos) {
    if (!Fill()) return "";
  }
  std::string line = Take(input_.find("\r\n"));
  Take(2);
  return line;
}

}  // namespace chorus::http
