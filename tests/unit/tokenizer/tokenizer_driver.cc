// Runs a tokenizer for the Python tests: `tokenizer_driver tokenizer.json < requests`.
//
// Each line of input is a JSON value, and gets one line of output:
//   "text"          [ids without special tokens, ids with them], or {"error": message}
//   [ids]           [text with special tokens, text without them]
//   {"find": [...]} {"ids": each token's id or null, "vocab_size": n, "special_prefix": ids}
#include <iostream>
#include <string>
#include <vector>

#include "text/tokenizer/tokenizer.h"
#include "util/json.h"

namespace chorus {
namespace {

Json Answer(const Tokenizer& tokenizer, const Json& request) {
  Json answer = Json::array();
  if (request.is_string()) {
    for (const bool add_special_tokens : {false, true}) {
      const auto ids = tokenizer.Encode(request.get_ref<const std::string&>(), add_special_tokens);
      if (!ids.ok()) return {{"error", ids.status().message()}};
      answer.push_back(*ids);
    }
    return answer;
  }
  if (request.is_array()) {
    const auto ids = request.get<std::vector<TokenId>>();
    for (const bool skip : {false, true}) answer.push_back(tokenizer.Decode(ids, skip));
    return answer;
  }
  for (const Json& token : request.at("find")) {
    const auto id = tokenizer.FindToken(token.get_ref<const std::string&>());
    answer.push_back(id ? Json(*id) : Json());
  }
  return {{"ids", answer},
          {"vocab_size", tokenizer.vocab_size()},
          {"special_prefix", tokenizer.special_prefix()}};
}

absl::Status Serve(const char* path) {
  const auto tokenizer = Tokenizer::Load(path);
  if (!tokenizer.ok()) return tokenizer.status();
  for (std::string line; std::getline(std::cin, line);) {
    const auto request = ParseJson(line);
    if (!request.ok()) return request.status();
    std::cout << DumpJson(Answer(**tokenizer, *request)) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace chorus

int main(int argc, char** argv) try {
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const absl::Status status =
      argc == 2 ? chorus::Serve(argv[1]) : absl::InvalidArgumentError("give one tokenizer.json");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "bad request: " << error.what() << '\n';
  return 1;
}
