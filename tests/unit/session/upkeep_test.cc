#include "runtime/cpu/system_files.h"
#include "tests/unit/session/upkeep_fixture.h"

namespace chorus {
namespace {

const std::string kLatent = CHORUS_TESTS_FOLDER "/samples/megatron/deepseek_v3_pp2_ep2/hf";

class UpkeepTest : public UpkeepFixture, public testing::WithParamInterface<DeviceAndModel> {};

// One long story, since opening a session on the emulated GPU takes most of the time.
TEST_P(UpkeepTest, GivesTheBytesOfAFreshStartInAnyOrder) {
  const auto& [device, model] = GetParam();
  const fs::path first = SavedFolder(model).Save(root / "first");
  const fs::path trained = SavedFolder(model).Train().Save(root / "trained");
  Open(device, {.name = trained, .tokenizer = model});
  const Answers of_trained = Generate();
  Open(device, {.name = model});
  const Engine& engine = session->engine();
  const Answers of_first = Generate();
  ASSERT_NE(of_first, of_trained);
  EXPECT_EQ(Generate(), of_first);
  EXPECT_EQ(cached_tokens, 8);

  ASSERT_OK(Reload(trained));
  EXPECT_EQ(Generate(), of_trained);
  EXPECT_EQ(cached_tokens, 0);

  fs::rename(trained, root / "moved");  // released weights do not need their folder
  for (int twice = 0; twice < 2; ++twice) ASSERT_OK(Release(kAllParts));
  ExpectRefusal("the weights and the KV cache is released");
  for (int twice = 0; twice < 2; ++twice) ASSERT_OK(Resume(kAllParts));
  EXPECT_EQ(Generate(), of_trained);
  EXPECT_EQ(cached_tokens, 0);

  ASSERT_OK(Release(kAllParts));
  ASSERT_OK(Resume(kOnlyWeights));
  ASSERT_OK(Reload(first));
  ExpectRefusal("of the KV cache is released");
  ASSERT_OK(Resume(kOnlyCache));
  EXPECT_EQ(Generate(), of_first);

  ASSERT_OK(Release(kOnlyCache));
  ASSERT_OK(Release(kOnlyWeights));
  ASSERT_OK(Reload(root / "moved"));
  fs::remove_all(root / "moved");
  ASSERT_OK(Resume(kOnlyCache));
  ExpectRefusal("of the weights is released");
  ASSERT_OK(Resume(kOnlyWeights));
  EXPECT_EQ(Generate(), of_trained);

  ASSERT_OK(Release(kOnlyWeights));
  ASSERT_OK(Resume(kOnlyWeights));
  EXPECT_EQ(Generate(), of_trained);
  EXPECT_EQ(cached_tokens, 8);
  EXPECT_EQ(engine.generated_tokens(), 7 * 10);
}

INSTANTIATE_TEST_SUITE_P(All, UpkeepTest, AllDevicesAndModels(), NameOfCase);
INSTANTIATE_TEST_SUITE_P(Latent, UpkeepTest,
                         testing::Combine(testing::ValuesIn(TestDevices()),
                                          testing::Values(kLatent)),
                         [](const auto& info) { return std::get<0>(info.param); });

using ReleaseTest = UpkeepFixture;

TEST_F(ReleaseTest, GivesTheCachesPagesBackOnTheCpu) {
  const auto resident_kib = [] { return *cpu::ReadSystemNumber("/proc/self/status", "RssAnon:"); };
  Open("cpu", {.name = kLlama});
  Generate(/*prompt_tokens=*/2000);
  const int64_t before = resident_kib();
  ASSERT_OK(Release(kOnlyCache));
  // Keys and values of 4 layers and 2 heads of 16, in bf16, are 1000 KiB. The kernel's count lags.
  EXPECT_GT(before - resident_kib(), 500);
}

TEST_F(ReleaseTest, FreesTheGpuAndRetriesWhileATrainerHoldsIt) {
  if (!CHORUS_HAS_CUDA) GTEST_SKIP() << "built without CUDA";
  Open("cuda", {.name = kHybrid}, /*cache_gb=*/0.05);
  const Answers expected = Generate();
  const Device& device = session->setup().device;
  const int64_t serving = MeasureUsedBytes(device);
  ASSERT_OK(Release(kAllParts));
  const int64_t released = MeasureUsedBytes(device);
  EXPECT_LT(released, 256 << 10);  // the back end keeps room for the plan of an empty step

  // It leaves room for nothing, for some of the weights, for them alone, and for all but the cache.
  ASSERT_OK(Resume(kOnlyWeights));
  const int64_t weights = MeasureUsedBytes(device) - released;
  EXPECT_GT(weights, 0.9 * fs::file_size(kHybrid + "/model.safetensors"));
  ASSERT_OK(Release(kOnlyWeights));
  for (const int64_t room : {int64_t{0}, weights / 2, weights + 8192, serving / 2}) {
    {
      const auto trainer =
          device.backend->Allocate(device.gpu->share.gpu.memory_bytes - released - room);
      ASSERT_OK(trainer);
      EXPECT_ERROR(Resume(kAllParts), "the memory stays released");
      ExpectRefusal("is released");
    }
    EXPECT_EQ(MeasureUsedBytes(device), released);
  }
  ASSERT_OK(Resume(kAllParts));
  EXPECT_EQ(MeasureUsedBytes(device), serving);
  EXPECT_EQ(Generate(), expected);
}

}  // namespace
}  // namespace chorus
