#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "models/checkpoint/quantized/view.h"
#include "models/checkpoint/safetensors.h"
#include "models/quantize/quantizer.h"
#include "tests/support/matchers.h"
#include "util/json.h"

namespace chorus {
namespace {

using Sizes = std::vector<int64_t>;

constexpr const char* kMatrix = "model.layers.0.mlp.up_proj.weight";

absl::StatusOr<std::shared_ptr<const QuantizationConfig>> ParseSettings(const Json& settings) {
  const Json object = {{"dtype", "float32"}, {"quantization_config", settings}};
  ConfigReader reader(object);
  auto config = ReadQuantization(reader);
  if (!reader.status().ok()) return reader.status();
  return config;
}

struct MadeTensor {
  std::string dtype;
  Sizes shape;
  std::string bytes;

  // Bits of the 4-byte word at a place of a matrix.
  int Field(int64_t row, int64_t column, int64_t place, int bits, uint32_t added = 0) const {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[4 * (row * shape.back() + column)], 4);
    return static_cast<int>((word + added) >> (place * bits) & ((1U << bits) - 1));
  }
  float Float(int64_t row, int64_t column) const {
    float value = 0;
    std::memcpy(&value, &bytes[4 * (row * shape.back() + column)], 4);
    return value;
  }
};

enum class Maker { kCompressedTensors, kAwq, kGptq };

// A matrix of random integers with zeros, and its values worked out one at a time.
class RandomMatrix {
 public:
  RandomMatrix(Maker maker, int bits, int64_t rows, int64_t columns, int group_size,
               std::mt19937& random)
      : maker_(maker), bits_(bits), group_size_(group_size), group_of_(columns) {
    const int64_t groups = CeilDiv(columns, group_size);
    const int64_t per_word = 32 / bits;
    reordered_ = maker != Maker::kAwq && random() % 2 == 0;
    for (int64_t i = 0; i < columns; ++i) group_of_[i] = static_cast<int32_t>(i / group_size);
    if (reordered_) std::ranges::reverse(group_of_);
    const auto add = [&](const char* name, const std::string& dtype, int64_t down, int64_t across) {
      std::vector<uint32_t> words(down * across);
      for (uint32_t& word : words)
        word = dtype == "F32" ? std::bit_cast<uint32_t>(1.0F + random() % 999) : random();
      tensors[name] = {dtype, {down, across}, BytesOf(words)};
    };
    if (maker == Maker::kCompressedTensors) {
      add("weight_packed", "I32", rows, CeilDiv(columns, per_word));
      add("weight_scale", "F32", rows, groups);
      add("weight_zero_point", "I32", CeilDiv(rows, per_word), groups);
      tensors["weight_shape"] = {"I64", {2}, BytesOf(Sizes{rows, columns})};
      if (reordered_) tensors["weight_g_idx"] = {"I32", {columns}, BytesOf(group_of_)};
      return;
    }
    add("scales", "F32", groups, rows);
    add("qzeros", "I32", groups, CeilDiv(rows, per_word));
    if (maker == Maker::kAwq) {
      add("qweight", "I32", columns, rows / 8);
    } else {
      add("qweight", "I32", CeilDiv(columns, per_word), rows);
      tensors["g_idx"] = {"I32", {columns}, BytesOf(group_of_)};
    }
  }

  Json Settings() const {
    if (maker_ != Maker::kCompressedTensors) {
      return {{"quant_method", maker_ == Maker::kAwq ? "awq" : "gptq"},
              {"bits", bits_},
              {"group_size", group_size_},
              {"sym", false},
              {"desc_act", reordered_}};
    }
    Json settings = {{"quant_method", "compressed-tensors"}};
    Json& group = settings["config_groups"]["only"];
    group["targets"] = Json::array({"Linear"});
    group["weights"] = {{"num_bits", bits_},
                        {"group_size", group_size_},
                        {"symmetric", false},
                        {"actorder", reordered_ ? "group" : "weight"}};
    return settings;
  }

  float Value(int64_t row, int64_t column) const {
    const int64_t per = 32 / bits_;
    const int64_t group = group_of_[column];
    if (maker_ == Maker::kCompressedTensors) {
      return (tensors.at("weight_packed").Field(row, column / per, column % per, bits_) -
              tensors.at("weight_zero_point").Field(row / per, group, row % per, bits_)) *
             tensors.at("weight_scale").Float(row, group);
    }
    const MadeTensor& codes = tensors.at("qweight");
    const MadeTensor& zeros = tensors.at("qzeros");
    const float scale = tensors.at("scales").Float(group, row);
    if (maker_ == Maker::kAwq) {
      const int64_t place = row % 8 / 2 + row % 2 * 4;
      return (codes.Field(column, row / 8, place, 4) - zeros.Field(group, row / 8, place, 4)) *
             scale;
    }
    const uint32_t ones = UINT32_MAX / ((1U << bits_) - 1);
    return (codes.Field(column / per, row, column % per, bits_) -
            zeros.Field(group, row / per, row % per, bits_, ones)) *
           scale;
  }

  std::map<std::string, MadeTensor> tensors;

 private:
  template <typename T>
  static std::string BytesOf(const std::vector<T>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
  }

  Maker maker_;
  int bits_;
  int group_size_;
  bool reordered_ = false;
  std::vector<int32_t> group_of_;
};

class QuantizedTest : public ::testing::Test {
 protected:
  std::unique_ptr<Checkpoint> Open(const std::map<std::string, MadeTensor>& tensors,
                                   const Json& settings) {
    Json header = Json::object();
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      header["model.layers.0.mlp.up_proj." + name] = {
          {"dtype", tensor.dtype},
          {"shape", tensor.shape},
          {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
      data += tensor.bytes;
    }
    const std::string text = DumpJson(header);
    const uint64_t length = text.size();
    folder_.Write("model.safetensors",
                  std::string(reinterpret_cast<const char*>(&length), 8) + text + data);
    return WithQuantizedMatrices(OpenSafetensors(folder_.path()).value(),
                                 ParseSettings(settings).value());
  }

  static void ExpectRows(const Checkpoint& checkpoint, const RandomMatrix& matrix, Range rows,
                         Range columns) {
    const StoredTensor stored = checkpoint.Describe(kMatrix).value();
    HostRows buffer;
    const QuantizedRows read = buffer.Make(stored.format, rows.size(), stored.shape[1]);
    ASSERT_OK(checkpoint.ReadQuantized(kMatrix, rows, read));
    std::vector<float> wide(rows.size() * columns.size());
    ASSERT_OK(checkpoint.Read(kMatrix, rows, columns, std::as_writable_bytes(std::span(wide))));
    const float* value = wide.data();
    for (int64_t row = 0; row < rows.size(); ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const float expected = matrix.Value(rows.begin + row, column);
        ASSERT_EQ(read.Value(row, column), expected) << row << ", " << column;
        ASSERT_EQ(*value++, expected) << row << ", " << column;
      }
      for (int64_t pad = read.columns; pad < read.code_pitch() * 8 / BitsOf(read.format.code);
           ++pad)
        ASSERT_EQ(read.Code(row, pad), 0);
    }
  }

  Range SomeOf(int64_t count) {
    const int64_t first = random_() % count;
    return {first, first + 1 + static_cast<int64_t>(random_() % (count - first))};
  }

  RandomMatrix AnyMatrix(int64_t rows, int64_t columns, Maker maker) {
    constexpr int kGroupSizes[] = {5, 16, 24, 32, 128};
    const int bits = maker == Maker::kAwq || random_() % 2 == 0 ? 4 : 8;
    const int group_size = kGroupSizes[random_() % 5];
    return {maker, bits, rows, columns, group_size, random_};
  }

  ScratchFolder folder_;    // NOLINT(readability-identifier-naming)
  std::mt19937 random_{3};  // NOLINT(readability-identifier-naming)
};

TEST_F(QuantizedTest, AnyBlockOfAnyMatrixHasItsValuesAndItsDeclaredFormat) {
  for (int trial = 0; trial < 300; ++trial) {
    const auto maker = static_cast<Maker>(trial % 3);
    const int64_t rows = RoundUp(1 + random_() % 40, maker == Maker::kAwq ? 8 : 1);
    const int64_t columns = 1 + random_() % 300;
    const RandomMatrix matrix = AnyMatrix(rows, columns, maker);
    SCOPED_TRACE(DumpJson(matrix.Settings()));
    const auto checkpoint = Open(matrix.tensors, matrix.Settings());
    ASSERT_THAT(checkpoint->Names(), ::testing::ElementsAre(kMatrix));
    const absl::StatusOr<StoredTensor> stored = checkpoint->Describe(kMatrix);
    ASSERT_OK(stored);
    ASSERT_EQ(stored->shape, (Sizes{rows, columns}));
    WeightFormat declared =
        DeclaredFormat(**ParseSettings(matrix.Settings()), kMatrix, columns, true).value();
    declared.scale = ScaleType::kF32;
    EXPECT_EQ(stored->format, declared);
    EXPECT_EQ(stored->group_map_digest != 0, declared.is_mapped());
    ExpectRows(*checkpoint, matrix, SomeOf(rows), SomeOf(columns));
  }
}

TEST_F(QuantizedTest, TransposedMatricesThatAreTooLargeForOneRead) {
  for (const Maker maker : {Maker::kAwq, Maker::kGptq}) {
    const RandomMatrix matrix(maker, 4, 4608, 4096, 128, random_);
    const auto checkpoint = Open(matrix.tensors, matrix.Settings());
    for (const int64_t first : {0, 13, 4090, 4595, 2001})
      ExpectRows(*checkpoint, matrix, {first, first + 13}, {0, 4096});
  }
}

TEST_F(QuantizedTest, DamagedTensorsAreNamedOrCanBeRead) {
  const std::vector<std::string> dtypes = {"I32", "I64", "I8", "U8", "F32", "F16", "F8_E4M3"};
  int readable = 0;
  for (int trial = 0; trial < 600; ++trial) {
    RandomMatrix matrix = AnyMatrix(16, 48, static_cast<Maker>(trial % 3));
    const auto damaged = std::next(matrix.tensors.begin(), random_() % matrix.tensors.size());
    MadeTensor& tensor = damaged->second;
    switch (random_() % 4) {
      case 0:
        tensor.dtype = dtypes[random_() % dtypes.size()];
        break;
      case 1:
        tensor.shape.resize(random_() % 4, 1 + random_() % 2);
        break;
      case 2:
        tensor.shape[random_() % tensor.shape.size()] = random_() % 50;
        break;
      default:
        tensor.bytes[random_() % tensor.bytes.size()] = static_cast<char>(random_());
    }
    int64_t bytes = ValueBytes(tensor.dtype);
    for (const int64_t size : tensor.shape) bytes *= size;
    tensor.bytes.resize(bytes);
    if (random_() % 10 == 0) matrix.tensors.erase(damaged);

    const auto checkpoint = Open(matrix.tensors, matrix.Settings());
    const absl::StatusOr<StoredTensor> stored = checkpoint->Describe(kMatrix);
    if (!stored.ok()) {
      EXPECT_ERROR(stored, folder_.path().string());
      EXPECT_ERROR(stored, "tensor model.layers.0.mlp.up_proj.");
      continue;
    }
    ASSERT_EQ(stored->shape.size(), 2);
    std::vector<std::byte> values(stored->shape[0] * stored->shape[1] * sizeof(float));
    ASSERT_OK(checkpoint->Read(kMatrix, {0, stored->shape[0]}, {0, stored->shape[1]}, values));
    ++readable;
  }
  EXPECT_GT(readable, 80);
}

TEST_F(QuantizedTest, ANanCodeSpoilsItsRowsScaleButOnlyItsOwnWidenedValue) {
  const auto checkpoint = Open({{"weight", {"F8_E4M3", {2, 2}, "\x38\xFF\x38\x7E"}},
                                {"weight_scale", {"F16", {}, std::string("\0\x40", 2)}}},
                               {{"quant_method", "fbgemm_fp8"}});
  HostRows buffer;
  const QuantizedRows rows = buffer.Make(checkpoint->Describe(kMatrix)->format, 2, 2);
  ASSERT_OK(checkpoint->ReadQuantized(kMatrix, {0, 2}, rows));
  EXPECT_TRUE(std::isnan(rows.row_scales[0]));
  EXPECT_EQ(rows.row_scales[1], 2);
  std::vector<float> values(4);
  ASSERT_OK(checkpoint->Read(kMatrix, {0, 2}, {0, 2}, std::as_writable_bytes(std::span(values))));
  EXPECT_THAT(values, ::testing::ElementsAre(2, ::testing::IsNan(), 2, 896));
}

// Each has 4 bits in layer 0's MLP, 8 in its attention, and nothing quantised in layer 1.
constexpr const char* kMixtures = R"([
    {"quant_method": "compressed-tensors", "format": "mixed-precision",
     "ignore": ["lm_head", "re:model\\.language_model\\.layers\\.1\\."], "config_groups": {
        "a": {"targets": ["Linear"], "weights": {"type": "float", "strategy": "block",
                                                 "block_structure": [128, 128]}},
        "b": {"targets": ["re:.*mlp"], "weights": {"num_bits": 4, "group_size": 32,
                                                   "symmetric": false, "actorder": "group"}}}},
    {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": true,
     "modules_in_block_to_quantize": [["mlp.up_proj"]],
     "dynamic": {"-:.*\\.1\\.": {}, "+:.*attn": {"bits": 8, "group_size": -1}}},
    {"quantization": {"quant_algo": "MIXED_PRECISION", "exclude_modules": ["model.layers.1.*"],
     "quantized_layers": {"model.layers.0.mlp": {"quant_algo": "NVFP4", "group_size": 16},
                          "model.layers.0.self_attn.q_proj": {"quant_algo": "FP8"}}}}])";

TEST(DeclaredFormat, FollowsTargetsAndIgnoreLists) {
  const Json mixtures = *ParseJson(kMixtures);
  for (const Json& settings : mixtures) {
    const auto config = ParseSettings(settings);
    ASSERT_OK(config);
    const auto bits = [&](const std::string& module, bool usual = true) {
      const WeightFormat format = DeclaredFormat(**config, module + ".weight", 256, usual).value();
      return format.is_quantized() ? BitsOf(format.code) : 16;
    };
    SCOPED_TRACE(DumpJson(settings));
    EXPECT_EQ(bits("model.layers.0.mlp.up_proj"), 4);
    EXPECT_EQ(bits("model.layers.0.self_attn.q_proj"), 8);
    EXPECT_EQ(bits("model.layers.1.mlp.up_proj"), 16);
    EXPECT_EQ(bits("model.layers.0.mlp.gate", false), 16);
    EXPECT_EQ(bits("lm_head", false), 16);
  }
}

TEST(DeclaredFormat, OfDeepseekV3) {
  const auto config = ParseSettings(*ParseJson(R"({"activation_scheme": "dynamic", "fmt": "e4m3",
      "quant_method": "fp8", "weight_block_size": [128, 128]})"));
  EXPECT_EQ(DeclaredFormat(**config, kMatrix, 7168, true).value(),
            (WeightFormat{.code = CodeType::kFp8,
                          .scale = ScaleType::kF32,
                          .quantized_inputs = true,
                          .groups = 56,
                          .group_size = 128}));
  EXPECT_FALSE(DeclaredFormat(**config, "lm_head.weight", 7168, false).value().is_quantized());
}

TEST(DeclaredFormat, OddSettingsGiveASoundFormatOrAreNamed) {
  const Json mixtures = *ParseJson(kMixtures);
  const Json odd = *ParseJson(R"([null, 0, -1, 1, 4, 7, 8, 0.5, 1073741824, 1e30, true, "x", "awq",
      "fp8", "re:(", "re:(.*)*x", "*", "tensor_group", [], [0], [[1]], ["*?"], {}, {"bits": 3}])");
  std::mt19937 random(4);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    Json settings = mixtures[trial % mixtures.size()];
    Json* place = &settings;
    do {
      place = &*std::next(place->begin(), static_cast<int>(random() % place->size()));
    } while (place->is_structured() && !place->empty() && random() % 6 != 0);
    *place = odd[random() % odd.size()];
    const auto config = ParseSettings(settings);
    if (!config.ok()) {
      EXPECT_ERROR(config, "quantization_config");
      continue;
    }
    ++accepted;
    const WeightFormat format = DeclaredFormat(**config, kMatrix, 200, true).value();
    EXPECT_EQ(format.group_size % kGroupUnit, 0);
    EXPECT_EQ(format.groups, format.group_size > 0 ? CeilDiv(200, format.group_size)
                                                   : std::clamp(format.groups, 0, 200));
    EXPECT_TRUE(!format.has_zeros || (format.is_integer() && format.groups > 0));
  }
  EXPECT_GT(accepted, 300);
}

}  // namespace
}  // namespace chorus
