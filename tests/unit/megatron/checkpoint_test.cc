#include "models/megatron/checkpoint.h"

#include <random>

#include "models/checkpoint/safetensors.h"
#include "models/model_config.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

std::vector<float> ReadFloats(const Checkpoint& checkpoint, const std::string& name, Range rows,
                              Range columns) {
  const DType dtype = checkpoint.Describe(name)->dtype;
  std::vector<float> values(rows.size() * columns.size());
  std::vector<std::byte> stored(values.size() * SizeOf(dtype));
  EXPECT_TRUE(checkpoint.Read(name, rows, columns, stored).ok()) << name;
  ConvertValues(stored.data(), dtype, values.data(), DType::kF32, values.size());
  return values;
}

void ExpectSameBlocks(const Checkpoint& ours, const Checkpoint& twin, const std::string& name) {
  const std::vector<int64_t> shape = twin.Describe(name)->shape;
  ASSERT_EQ(ours.Describe(name)->shape, shape) << name;
  std::mt19937 random(1);
  const auto part_of = [&](int64_t size) {
    const auto begin = static_cast<int64_t>(random() % size);
    return Range{begin, begin + 1 + static_cast<int64_t>(random() % (size - begin))};
  };
  for (int trial = 0; trial < 20; ++trial) {
    const Range rows = part_of(shape[0]);
    const Range columns = part_of(shape.size() > 1 ? shape.back() : 1);
    ASSERT_EQ(ReadFloats(ours, name, rows, columns), ReadFloats(twin, name, rows, columns)) << name;
  }
}

TEST(Checkpoint, HasExactlyItsTwinsTensors) {
  for (const char* save :
       {"llama_tp2_pp2/megatron/iter_0000000", "llama_core013_tp2_pp2/megatron/iter_0000250",
        "llama_legacy_tp2_pp2/megatron/iter_0000010", "qwen3_moe_tp2_ep2/megatron/iter_0000000",
        "deepseek_v3_pp2_ep2/megatron/iter_0000000", "qwen3_5_moe_tp2/megatron/iter_0000000"}) {
    const std::filesystem::path folder = std::filesystem::path(CHORUS_SAMPLES) / save;
    const std::filesystem::path hf = folder.parent_path().parent_path() / "hf";
    const auto twin = OpenSafetensors(hf);
    const auto ours = OpenMegatron(folder, *ReadMegatronSettings(folder),
                                   ReadModelConfig(hf, Json::object())->decoder);
    ASSERT_OK(ours);
    ASSERT_THAT((*ours)->Names(), testing::UnorderedElementsAreArray((*twin)->Names()));
    for (const std::string& name : (*twin)->Names()) ExpectSameBlocks(**ours, **twin, name);
  }
}

int64_t BytesReadSoFar() {
  std::string label;
  int64_t bytes = 0;
  std::ifstream("/proc/self/io") >> label >> bytes;
  return bytes;
}

int64_t BytesToRead(const char* sample_name, const std::string& tensor, Range rows, Range columns) {
  const std::filesystem::path sample = std::filesystem::path(CHORUS_SAMPLES) / sample_name;
  const std::filesystem::path folder = sample / "megatron/iter_0000000";
  const auto checkpoint = OpenMegatron(folder, *ReadMegatronSettings(folder),
                                       ReadModelConfig(sample / "hf", Json::object())->decoder);
  const int64_t before = BytesReadSoFar();
  ReadFloats(*checkpoint.value(), tensor, rows, columns);
  return BytesReadSoFar() - before;
}

TEST(Checkpoint, ReadsLittleMoreThanItIsAskedFor) {
  // libarchive looks for a chunk's directory in its last 16 KiB, and then reads each header.
  constexpr int64_t kOverhead = (16 + 4) << 10;
  // Part of a chunk of 48 KiB.
  EXPECT_LE(BytesToRead("llama_tp2_pp2", "model.embed_tokens.weight", {100, 200}, {32, 64}),
            2 * 100 * 32 + kOverhead);
  // One of the 96 chunks of a key.
  EXPECT_LE(BytesToRead("qwen3_moe_tp2_ep2", "model.layers.1.mlp.experts.5.up_proj.weight", {8, 16},
                        {0, 64}),
            2 * 8 * 64 + kOverhead);
}

}  // namespace
}  // namespace chorus
