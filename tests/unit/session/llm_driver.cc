// For test_library.py: llm_driver MODEL LAYOUT CALLS, the last two in JSON. Loads the model twice
// in turn, and each time prints the token ids of all calls' responses. The prompt RANK differs by
// rank.
#include <chorus/llm.h>

#include <cstdio>
#include <nlohmann/json.hpp>

int main(int /*argc*/, char** argv) try {
  const auto layout = nlohmann::json::parse(argv[2]);
  for (int round = 0; round < 2; ++round) {
    chorus::LLM llm({.model = argv[1],
                     .device = "cpu",
                     .tp = layout.value("tp", 1),
                     .pp = layout.value("pp", 1),
                     .ep = layout.value("ep", 1),
                     .threads = 1,
                     .distributed_timeout_minutes = layout.value("timeout", 10.0)});
    std::vector<chorus::LLM::TokenIds> ids;
    for (const auto& call : nlohmann::json::parse(argv[3])) {
      std::vector<chorus::LLM::Request> requests;
      for (const std::string prompt : call) {
        requests.push_back({prompt == "RANK" ? std::to_string(llm.rank()) : prompt,
                            {.max_new_tokens = 6, .temperature = 1}});
      }
      for (const auto& response : llm.Generate(requests)) ids.push_back(response.token_ids);
    }
    std::printf("%s\n", nlohmann::json(ids).dump().c_str());
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
