// Answers three questions with a chat model, alone or under mpirun:
//   generate MODEL
//   mpirun -n 4 generate MODEL 2      two replicas, each of two tensor-parallel ranks
#include <chorus/llm.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: generate MODEL [TP]");
  chorus::LLM llm({.model = argv[1], .tp = argc > 2 ? std::stoi(argv[2]) : 1});

  std::vector<chorus::LLM::Request> requests;
  for (const char* question : {"Name three rivers.", "Why is the sky blue?", "What is 2 + 2?"}) {
    requests.push_back({.prompt = chorus::LLM::Chat{{"user", question}},
                        .sampling = {.max_new_tokens = 40, .temperature = 0.7}});
  }

  // Every rank calls this, and gets all the responses.
  const std::vector<chorus::LLM::Response> responses = llm.Generate(requests);
  if (llm.rank() > 0) return 0;
  for (const chorus::LLM::Response& response : responses) {
    std::cout << "[" << response.finish_reason << "] " << response.text << response.error << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
