// A session to reload and release, and folders of weights for it.
#pragma once

#include <cstring>
#include <map>

#include "session/upkeep.h"
#include "tests/support/matchers.h"
#include "tests/unit/session/sample_models.h"

namespace chorus {

namespace fs = std::filesystem;

inline constexpr MemoryParts kAllParts;
inline constexpr MemoryParts kOnlyWeights{.cache = false};
inline constexpr MemoryParts kOnlyCache{.weights = false};

// A model's config and tensors, to change and save as a trainer would.
struct SavedFolder {
  struct Stored {
    Json description;
    std::string bytes;
  };

  explicit SavedFolder(const fs::path& source) : config(*ReadJsonObject(source / "config.json")) {
    std::ifstream stream(source / "model.safetensors", std::ios::binary);
    const std::string file(std::istreambuf_iterator<char>(stream), {});
    uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof(length));
    const Json header = Json::parse(file.substr(sizeof(length), length));
    for (const auto& [name, description] : header.items()) {
      if (name == "__metadata__") continue;
      const std::vector<size_t> at = description["data_offsets"];
      tensors[name] = {description, file.substr(sizeof(length) + length + at[0], at[1] - at[0])};
    }
  }

  // Changes every value, by a bit of its fraction.
  SavedFolder& Train() {
    for (auto& [name, tensor] : tensors) {
      for (size_t i = 0; i < tensor.bytes.size(); i += 2) tensor.bytes[i] ^= 0x20;
    }
    return *this;
  }

  fs::path Save(const fs::path& folder) const {
    Json header;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      header[name] = tensor.description;
      header[name]["data_offsets"] = {data.size(), data.size() + tensor.bytes.size()};
      data += tensor.bytes;
    }
    const std::string text = header.dump();
    const uint64_t length = text.size();
    fs::create_directories(folder);
    std::ofstream(folder / "model.safetensors", std::ios::binary)
        << std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)) << text << data;
    if (!config.is_null()) std::ofstream(folder / "config.json") << config;
    return folder;
  }

  Json config;
  std::map<std::string, Stored> tensors;
};

class UpkeepFixture : public testing::Test {
 protected:
  struct Answers {
    bool operator==(const Answers&) const = default;

    std::vector<TokenId> tokens;
    std::vector<float> logprobs;
  };

  void Open(const std::string& device, ModelOptions model, double cache_gb = 0.01) {
    const SessionOptions options{
        .model = std::move(model),
        .engine = {.device = device == "cpu" ? DeviceKind::kCpu : DeviceKind::kCuda,
                   .threads = 1,
                   .deterministic = true,
                   .max_sequence_length = 2048,
                   .max_batch_size = 2,
                   .max_batch_tokens = 32,
                   .block_size = 4,
                   .cache_gb = cache_gb}};
    session.reset();
    session = Session::Open(
                  options, [](const ModelConfig&) { return RequestLimits{}; }, *world, console)
                  .value();
  }

  // Two samples of one prompt, so that a recurrent model takes a snapshot, and enough steps for a
  // GPU to replay a graph.
  Answers Generate(int prompt_tokens = 9) {
    std::vector<TokenId> prompt(prompt_tokens);
    for (int i = 0; i < prompt_tokens; ++i) prompt[i] = 10 + i % 400;
    std::array<Completion, 2> done;
    for (uint64_t i = 0; i < done.size(); ++i) {
      EXPECT_OK(session->Submit({.prompt = prompt,
                                 .max_new_tokens = 5,
                                 .sampling = {.temperature = 1},
                                 .random_stream = i,
                                 .alternatives = 0},
                                {}, {[&done, i](Completion one) { done[i] = std::move(one); }}));
    }
    while (!session->idle() && session->Step().ok()) {
    }
    EXPECT_OK(session->Dismiss());
    cached_tokens = done[0].usage.cached_prompt_tokens;
    Answers answers;
    for (const Completion& one : done) {
      EXPECT_EQ(one.tokens.size(), 5) << one.error;
      std::ranges::copy(one.tokens, std::back_inserter(answers.tokens));
      std::ranges::copy(one.scores.logprobs, std::back_inserter(answers.logprobs));
    }
    return answers;
  }

  void ExpectRefusal(const std::string& why) {
    EXPECT_FALSE(session->can_run());
    EXPECT_ERROR(session->Submit({.prompt = {1}, .max_new_tokens = 1}, {}, {}), why);
    EXPECT_ERROR(session->Step(), why);
    EXPECT_OK(session->Dismiss());
  }

  absl::Status Reload(const fs::path& folder) {
    return ReloadWeights(*session, *world, folder, root);
  }
  absl::Status Release(MemoryParts parts) { return ReleaseMemory(*session, *world, parts); }
  absl::Status Resume(MemoryParts parts) { return ResumeMemory(*session, *world, parts); }

  ScratchFolder scratch;
  const fs::path root = fs::canonical(scratch.path()) / "root";
  std::unique_ptr<World> world = *World::Join(60);
  Console console;
  std::unique_ptr<Session> session;
  int64_t cached_tokens = 0;  // of the first request of the last Generate
};

}  // namespace chorus
