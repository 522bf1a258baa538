#include <sys/stat.h>

#include "tests/unit/session/upkeep_fixture.h"

namespace chorus {
namespace {

// Its disk fails when a tensor of the second layer is read again.
class FailsWhenReread final : public Checkpoint {
 public:
  explicit FailsWhenReread(std::unique_ptr<Checkpoint> real) : real_(std::move(real)) {}

  std::vector<std::string> Names() const override { return real_->Names(); }
  bool Has(std::string_view name) const override { return real_->Has(name); }
  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    return real_->Describe(name);
  }
  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    if (name == "model.layers.1.input_layernorm.weight" && ++reads_[rows.end] > 1)
      return absl::ErrnoToStatus(ESTALE, "the disk failed");
    return real_->Read(name, rows, columns, values);
  }

 private:
  std::unique_ptr<Checkpoint> real_;
  mutable std::map<int64_t, int> reads_;  // by the row at which they end
};

class ReloadTest : public UpkeepFixture {
 protected:
  void SetUp() override {
    Open("cpu", {.name = kLlama});
    original = Generate();
  }

  // The folder has trained weights, so that any that were written would show.
  absl::Status ReloadEdited(absl::FunctionRef<void(SavedFolder&)> edit) {
    SavedFolder saved(kLlama);
    edit(saved.Train());
    fs::remove_all(root / "edited");
    return Reload(saved.Save(root / "edited"));
  }

  const std::string embedding = "model.embed_tokens.weight";
  const std::string last = "model.layers.3.mlp.down_proj.weight";
  Answers original;
};

TEST_F(ReloadTest, KeepsTheOldWeightsIfTheTensorsAreBad) {
  EXPECT_ERROR(ReloadEdited([&](SavedFolder& saved) { saved.tensors.erase(last); }),
               last + " is missing");
  EXPECT_ERROR(ReloadEdited([&](SavedFolder& saved) { saved.tensors["x"] = saved.tensors[last]; }),
               "no use for tensor x");
  EXPECT_ERROR(ReloadEdited([&](SavedFolder& saved) {
                 saved.tensors[last].description["shape"] = {96, 64};
               }),
               "model.safetensors: tensor " + last + " has shape [96, 64]");
  for (const char* bits : {"\xC0\x7F", "\x80\xFF"}) {  // NaN and minus infinity
    EXPECT_ERROR(
        ReloadEdited([&](SavedFolder& saved) { saved.tensors[last].bytes.replace(5000, 2, bits); }),
        last + " has a value that is NaN or infinite");
  }
  EXPECT_ERROR(ReloadEdited([&](SavedFolder& saved) {
                 saved.tensors["lm_head.weight"] = saved.tensors[embedding];
                 saved.tensors["lm_head.weight"].bytes[100] ^= 1;
               }),
               "the running model has them tied");
  const fs::path file = root / "edited/model.safetensors";
  fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_ERROR(Reload(root / "edited"), "the file is truncated");
  fs::remove(file);
  EXPECT_ERROR(Reload(root / "edited"), "has no model.safetensors");
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  EXPECT_ERROR(Reload(root / "edited"), "is not a regular file");
  EXPECT_ERROR(Reload(root / "missing"), "no such folder");
  EXPECT_EQ(Generate(), original);
  EXPECT_EQ(cached_tokens, 8);
}

TEST_F(ReloadTest, RefusesAValueThatOverflowsTheRunsType) {
  const auto enlarge = [&](SavedFolder& saved) {
    saved.tensors[last].bytes.replace(0, 2, "\x80\x47");  // 65536
  };
  EXPECT_OK(ReloadEdited(enlarge));
  Open("cpu", {.name = kLlama, .dtype = DType::kF16});
  EXPECT_ERROR(ReloadEdited(enlarge), "infinite in fp16");
}

TEST_F(ReloadTest, NamesTheKeyThatChangesTheMaths) {
  const std::pair<std::string, std::string> changes[] = {
      {R"({"rms_norm_eps": 1e-5})", "rms_norm_eps is 1e-05, and the running model has 1e-06"},
      {R"({"rope_parameters": {"rope_theta": 1e4}})", "rope_theta is 10000"},
      {R"({"rope_parameters": {"rope_type": "linear", "factor": 2}})", "rope_parameters"},
      {R"({"tie_word_embeddings": false})", "tie_word_embeddings is false"},
      {R"({"hidden_act": "relu"})", "hidden_act"},
      {R"({"model_type": "mistral", "sliding_window": 8})", "a layer's sliding_window is 8"},
      {R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 8})",
       "num_attention_heads is 8"}};
  for (const auto& change : changes) {
    EXPECT_ERROR(ReloadEdited([&](SavedFolder& saved) {
                   saved.config.merge_patch(Json::parse(change.first));
                 }),
                 "config.json: " + change.second);
  }
  EXPECT_EQ(Generate(), original);
}

TEST_F(ReloadTest, TakesWhatTrainersWrite) {
  ASSERT_OK(ReloadEdited([](SavedFolder&) {}));
  const Answers trained = Generate();
  const std::function<void(SavedFolder&)> forms[] = {
      [](SavedFolder& saved) { saved.config = nullptr; },
      [](SavedFolder& saved) {
        saved.config.update({{"use_cache", false}, {"eos_token_id", 7}, {"dtype", "float32"}});
        for (auto& [name, tensor] : saved.tensors) {
          std::string wide;
          for (size_t i = 0; i < tensor.bytes.size(); i += 2)
            wide += std::string(2, '\0') + tensor.bytes.substr(i, 2);
          tensor.bytes = wide;
          tensor.description["dtype"] = "F32";
        }
      },
      [&](SavedFolder& saved) { saved.tensors["lm_head.weight"] = saved.tensors[embedding]; },
      [&](SavedFolder& saved) {
        saved.tensors["lm_head.weight"] = saved.tensors.extract(embedding).mapped();
      }};
  fs::copy(fs::path(kLlama).parent_path() / "megatron", root / "megatron",
           fs::copy_options::recursive);
  for (const auto& form : forms) {
    ASSERT_OK(Reload(root / "megatron"));
    EXPECT_EQ(Generate(), original);
    ASSERT_OK(ReloadEdited(form));
    EXPECT_EQ(Generate(), trained);
  }
  const fs::path save = root / "megatron/iter_0000000";
  ASSERT_OK(ReloadWeights(*session, *world, save / "", save));
  EXPECT_EQ(Generate(), original);
}

TEST_F(ReloadTest, AppliesTheOverridesOfTheStart) {
  ModelOptions model{.name = kLlama,
                     .config_overrides = {{"rope_theta", 100}, {"num_hidden_layers", 2}}};
  Open("cpu", model);
  const Answers expected = Generate();
  model.random_weights = true;
  Open("cpu", model);
  ASSERT_NE(Generate(), expected);
  ASSERT_OK(Reload(SavedFolder(kLlama).Save(root / "real")));
  EXPECT_EQ(Generate(), expected);
}

TEST_F(ReloadTest, TiesAHeadThatHadItsOwnValues) {
  SavedFolder untied(kLlama);
  untied.tensors["lm_head.weight"] = SavedFolder(kLlama).Train().tensors[embedding];
  Open("cpu", {.name = untied.Save(root / "untied"), .tokenizer = kLlama});
  ASSERT_NE(Generate(), original);
  ASSERT_OK(Reload(SavedFolder(kLlama).Save(root / "tied")));
  EXPECT_EQ(Generate(), original);
}

TEST_F(ReloadTest, ReadsNothingOutsideTheRoot) {
  // Its name starts with the root's.
  const fs::path outside = SavedFolder(kLlama).Train().Save(root.string() + "2");
  const fs::path inside = SavedFolder(kLlama).Save(root / "inside");
  const auto expect_outside = [&](const fs::path& folder, const fs::path& named) {
    EXPECT_EQ(Reload(folder).message(), named.string() + " leads outside --weights-root");
  };
  expect_outside(outside, outside);
  expect_outside(root / "../root2", outside);
  expect_outside(outside / "missing", outside / "missing");
  fs::create_directory_symlink(outside, root / "link");
  expect_outside(root / "link", root / "link");
  expect_outside(root / "missing/../link", root / "link");

  // The error is the same whatever the link leads to.
  const fs::path linked = root / "linked";
  for (const char* name : {"config.json", "model.safetensors", "shard"}) {
    for (const fs::path& target : {outside / "model.safetensors", outside / "missing", outside,
                                   fs::path("missing/../../link/config.json"), linked / name}) {
      fs::remove_all(linked);
      fs::create_directory(linked);
      fs::create_symlink(target, linked / name);
      std::ofstream(linked / "model.safetensors.index.json") << R"({"weight_map": {"a": "shard"}})";
      expect_outside(linked, linked / name);
    }
  }

  const fs::path megatron = fs::path(kLlama).parent_path() / "megatron";
  fs::copy(megatron, root / "megatron", fs::copy_options::recursive);
  const fs::path save = root / "megatron/iter_0000000";
  fs::remove(save / "__2_0.distcp");
  fs::create_symlink(megatron / "iter_0000000/__2_0.distcp", save / "__2_0.distcp");
  expect_outside(root / "megatron", save / "__2_0.distcp");
  fs::remove_all(save);
  fs::create_directory_symlink(megatron / "iter_0000000", save);
  expect_outside(root / "megatron", save);
  EXPECT_EQ(Generate(), original);

  // As in the Hub's cache. Files that are not read may lead anywhere.
  fs::create_directory(root / "snapshot");
  fs::create_symlink("../inside/model.safetensors", root / "snapshot/model.safetensors");
  fs::create_symlink(inside / "config.json", root / "snapshot/config.json");
  for (const char* name : {"tokenizer.json", "generation_config.json"})
    fs::create_symlink(fs::path(kLlama) / name, root / "snapshot" / name);
  EXPECT_OK(Reload(root / "snapshot"));
}

TEST_F(ReloadTest, HasNoWeightsAfterAFailureHalfWay) {
  const FailsWhenReread failing(*OpenWeights(session->setup().folder, session->setup().config));
  const absl::Status status = ReloadWeights(*session, *world, failing);
  EXPECT_ERROR(status, "the disk failed");
  EXPECT_FALSE(absl::IsAborted(status));
  EXPECT_FALSE(Reload(root / "missing").ok());
  ASSERT_OK(Release(kAllParts));
  ASSERT_OK(Resume(kAllParts));
  EXPECT_FALSE(session->has_weights());
  ExpectRefusal("the model has no weights");
  ASSERT_OK(Reload(SavedFolder(kLlama).Save(root / "good")));
  EXPECT_TRUE(session->has_weights());
  EXPECT_EQ(Generate(), original);
}

TEST_F(ReloadTest, WaitsForRequestsAndCountsTheirBlocks) {
  const Engine& engine = session->engine();
  ASSERT_OK(session->Submit({.prompt = std::vector<TokenId>(9, 1), .max_new_tokens = 5}, {},
                            {[](const Completion&) {}}));
  ASSERT_OK(session->Step());
  EXPECT_EQ(engine.running(), 1);
  EXPECT_EQ(engine.blocks_in_use(), 3);
  EXPECT_EQ(engine.blocks(), session->setup().sizes.executor.blocks);
  EXPECT_ERROR(Release(kAllParts), "requests are still running");
  EXPECT_ERROR(Reload(SavedFolder(kLlama).Save(root / "good")), "requests are still running");
  session->CancelAll();
  session->ClearPrefixCache();
  EXPECT_EQ(engine.running() + engine.blocks_in_use(), 0);
  EXPECT_EQ(Generate(), original);
  EXPECT_EQ(cached_tokens, 0);
}

}  // namespace
}  // namespace chorus
