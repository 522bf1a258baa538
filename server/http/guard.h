// Decides who may use the server: not a web page, and, if there is a key, only those who have it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace chorus::http {

struct Field {
  std::string_view name;
  std::string_view value;
};

// What is known of a request before its body is read.
struct Head {
  std::string_view method;
  std::string_view path;
  std::vector<Field> fields;
  bool has_body = false;
};

// The message repeats nothing of the request, which may hold a secret.
struct Refusal {
  int status = 0;
  std::string message;
};

// Nothing if the request may go on. `api_key` is empty for none.
std::optional<Refusal> Guard(const Head& head, std::string_view api_key);

// `address` is numeric, such as 127.0.0.1 or ::1.
bool IsLoopbackAddress(std::string_view address);

}  // namespace chorus::http
