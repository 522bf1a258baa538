// Times the host's part of a step: the scheduler, the executor, the layer loop and the session, on
// a back end that does nothing.
//   engine_bench [ROWS...]

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "absl/strings/numbers.h"
#include "models/checkpoint/no_weights.h"
#include "models/decoder/decoder.h"
#include "session/session.h"
#include "tests/support/idle_backend.h"
#include "tests/unit/tokenizer/toy_tokenizer.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr int kSeats = 1024;
constexpr int kSystemPromptTokens = 256;

// Qwen3-4B's 36 layers. Their width costs the host nothing.
constexpr std::string_view kConfig = R"({"model_type": "qwen3", "vocab_size": 1000,
    "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 36, "num_attention_heads": 4,
    "num_key_value_heads": 1, "head_dim": 16, "max_position_embeddings": 4096})";

// A system prompt, then 32 to 192 tokens in, and 64 to 512 out.
Request NextRequest(std::mt19937& random) {
  Request request{.prompt = std::vector<TokenId>(kSystemPromptTokens, 1),
                  .max_new_tokens = static_cast<int32_t>(64 + random() % 449)};
  for (auto left = 32 + random() % 161; left > 0; --left)
    request.prompt.push_back(static_cast<TokenId>(random() % 1000));
  return request;
}

absl::Status Run(int64_t rows) {
  const ScratchFolder folder;
  folder.Write("config.json", kConfig);
  const auto setup = std::make_shared<SessionSetup>();
  ASSIGN_OR_RETURN(setup->mesh, Mesh::Create(1, {}));
  ASSIGN_OR_RETURN(setup->config, ReadModelConfig(folder.path(), Json::object()));
  ASSIGN_OR_RETURN(setup->text.tokenizer, LoadJson(ToyJson({"a"}, "")));
  setup->device.backend = std::make_unique<IdleBackend>();
  BackendDefaults defaults = setup->device.backend->defaults();
  defaults.max_batch_size = defaults.logits_rows = kSeats;
  defaults.max_batch_tokens = 8 * kSeats;
  defaults.plans_in_flight = 2;
  setup->sizes = ChooseSizes({}, {.max_bans = 1024}, setup->config, /*stages=*/1, defaults);
  setup->sizes.scheduling.idle_block_allowance = 0;
  ExecutorOptions cache = setup->sizes.executor;
  cache.blocks = int64_t{64} * kSeats;
  ASSIGN_OR_RETURN(const auto session, Session::LoadWeights(setup, NoWeights()));
  RETURN_IF_ERROR(session->AllocateCache(cache));

  const Engine& engine = session->engine();
  int64_t finished = 0;
  const auto count = [&](const Completion& done) {
    if (done.reason == FinishReason::kLength) ++finished;
  };
  std::mt19937 random(1);
  std::vector<double> full_steps;
  const Stopwatch job;
  for (int64_t added = 0; added < rows || !session->idle();) {
    std::vector<Request> requests;
    const int64_t room =
        WindowRows(setup->sizes.scheduling) - static_cast<int64_t>(engine.waiting());
    while (std::ssize(requests) < std::min(room, rows - added))
      requests.push_back(NextRequest(random));
    const bool full =
        added - finished - static_cast<int64_t>(engine.waiting()) >= kSeats * 98 / 100;
    const Stopwatch step;
    for (Request& request : requests)
      RETURN_IF_ERROR(session->Submit(std::move(request), {}, {count}).status());
    added += std::ssize(requests);
    RETURN_IF_ERROR(session->Step());
    if (full) full_steps.push_back(step.seconds() * 1e6);
  }
  if (finished != rows || full_steps.empty())
    return Invalid(finished, " of ", rows, " rows finished, in ", full_steps.size(), " full steps");

  const double seconds = job.seconds();
  std::ranges::sort(full_steps);
  double sum = 0;
  for (const double step : full_steps) sum += step;
  std::printf("| %ld | %.2f s | %.1f µs | %.0f µs | %.0f µs |\n", rows, seconds,
              seconds / rows * 1e6, sum / full_steps.size(), full_steps[full_steps.size() / 2]);
  return absl::OkStatus();
}

}  // namespace
}  // namespace chorus

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  std::vector<int64_t> sizes = {20'000, 200'000};
  if (argc > 1) sizes.resize(argc - 1);
  for (int i = 1; i < argc; ++i) {
    if (absl::SimpleAtoi(argv[i], &sizes[i - 1]) && sizes[i - 1] > 0) continue;
    std::fprintf(stderr, "usage: engine_bench [ROWS...]\n");
    return 2;
  }
  std::printf("| Rows | Job | A row | A step of 1,024 sequences: mean | Median |\n");
  std::printf("| --- | --- | --- | --- | --- |\n");
  for (const int64_t rows : sizes) {
    if (const absl::Status status = chorus::Run(rows); !status.ok()) {
      std::fprintf(stderr, "%s\n", status.ToString().c_str());
      return 1;
    }
  }
}
