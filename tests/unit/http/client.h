// A client of raw sockets, which shares no code with the server.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace chorus::http {

struct Reply {
  int status = 0;                             // 0 if the connection ended first
  std::map<std::string, std::string> fields;  // by lower-case name
  std::string body;
  bool complete = false;
};

// A request to localhost. Each of `fields` ends in CRLF.
std::string Get(std::string_view path, std::string_view fields = "");
std::string PostHeader(size_t length, std::string_view fields = "");
std::string PostOf(std::string_view body, std::string_view fields = "");

// A wait of a minute fails the test.
class Client {
 public:
  explicit Client(const std::string& url, bool connects = true);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { Close(); }

  bool Connect();
  bool Send(std::string_view bytes);
  void StopSending();
  void Close();

  Reply ReadHeader();
  Reply Read();
  Reply Ask(std::string_view request);
  // Empty for the last chunk, and at the end of the input.
  std::string ReadChunk();
  std::string ReadToEnd();

 private:
  bool Fill();
  std::string Take(size_t count);
  std::string TakeLine();

  std::string host_;
  std::string port_;
  int descriptor_ = -1;
  std::string input_;
  bool ended_ = false;
};

}  // namespace chorus::http
