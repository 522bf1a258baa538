#include <numeric>

#include "models/checkpoint/safetensors.h"
#include "models/convert/pickle_writer.h"
#include "models/convert/safetensors_writer.h"
#include "tests/support/matchers.h"
#include "util/json.h"

namespace chorus::convert {
namespace {

// Every value of a tensor is its name's length plus its place.
class CountingCheckpoint final : public Checkpoint {
 public:
  explicit CountingCheckpoint(const DecoderConfig& config)
      : shapes_(HfShapes(MapMegatronTensors(config, LayerStack::kGpt))) {}

  std::vector<std::string> Names() const override { return {}; }
  bool Has(std::string_view name) const override { return shapes_.contains(std::string(name)); }
  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    return StoredTensor{"", DType::kF32, shapes_.at(std::string(name))};
  }
  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    auto* first = reinterpret_cast<float*>(values.data());
    std::iota(first, first + rows.size() * columns.size(), static_cast<float>(name.size()));
    return absl::OkStatus();
  }

 private:
  std::map<std::string, std::vector<int64_t>> shapes_;
};

TEST(ConvertTest, ALargeModelGetsShardsAndAnIndex) {
  const LayerConfig layer{
      .blocks = {{AttentionConfig{.heads = 2, .kv_heads = 1, .head_dim = 4}, {"input_layernorm"}},
                 {MlpConfig{.size = 12}, {"post_attention_layernorm"}}}};
  const DecoderConfig config{.vocab_size = 100, .hidden_size = 8, .layers = {layer, layer}};
  const CountingCheckpoint source(config);
  absl::StatusOr<SourceModel> model = SourceModel::Open(source, config, {});
  ASSERT_OK(model);
  const ScratchFolder folder;
  // Each table of 3,200 bytes is over the limit, and the other 4,000 bytes need two files.
  ASSERT_OK(WriteSafetensors(*model, {}, {}, folder.path(), /*max_shard_bytes=*/2500));

  const absl::StatusOr<Json> index = ReadJsonObject(folder.path() / "model.safetensors.index.json");
  ASSERT_OK(index);
  EXPECT_EQ(index->at("metadata").at("total_size"), 10400);
  EXPECT_EQ(index->at("weight_map").at("model.norm.weight"), "model-00004-of-00004.safetensors");
  const auto written = OpenSafetensors(folder.path());
  ASSERT_OK(written);
  EXPECT_EQ((*written)->Names().size(), 21);
  for (const auto& [name, tensor] : model->tensors()) {
    std::vector<float> values(tensor.bytes() / 4);
    std::vector<float> expected(values.size());
    std::iota(expected.begin(), expected.end(), static_cast<float>(name.size()));
    ASSERT_OK((*written)->Read(name, {0, tensor.shape[0]},
                               {0, std::ssize(values) / tensor.shape[0]},
                               std::as_writable_bytes(std::span(values))));
    EXPECT_EQ(values, expected) << name;
  }
}

// Python's pickle.loads gives 2**31 - 1 and 2**31 for these.
TEST(ConvertTest, OffsetsFromTwoGibibytesAreLongIntegers) {
  EXPECT_EQ(pickle::Int(INT32_MAX), "J\xff\xff\xff\x7f");
  EXPECT_EQ(pickle::Int(int64_t{1} << 31), std::string("\x8a\x08\0\0\0\x80\0\0\0\0", 10));
}

}  // namespace
}  // namespace chorus::convert
