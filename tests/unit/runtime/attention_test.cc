#include <algorithm>
#include <numeric>

#include "tests/unit/runtime/op_fixture.h"

namespace chorus {
namespace {

struct Shape {
  int heads;
  int kv_heads;
  int heads_per_kv;
  int head_offset;
  int dim;
  int window;
};

// One sequence, long enough to cross a span.
class Problem {
 public:
  static constexpr int kTokens = 300;

  Problem(Shape shape, DType dtype)
      : shape_(shape), dtype_(dtype), width_((shape.heads + 2 * shape.kv_heads) * shape.dim) {
    std::mt19937 random(5);
    qkv_ = RoundedTo(dtype, RandomValues(kTokens * width_, random));
  }

  void PoisonValue(int token) { qkv_[(token + 1) * width_ - 1] = INFINITY; }

  std::vector<double> ScalarTwin() const {
    std::vector<double> output;
    const int dim = shape_.dim;
    for (int token = 0; token < kTokens; ++token) {
      for (int head = 0; head < shape_.heads; ++head) {
        const int key_head = shape_.heads + (head + shape_.head_offset) / shape_.heads_per_kv;
        std::vector<double> sums(dim);
        double total = 0;
        for (int at = shape_.window > 0 ? std::max(0, token - shape_.window + 1) : 0; at <= token;
             ++at) {
          const float* key = &qkv_[at * width_ + key_head * dim];
          const double weight = std::exp(
              kScale * std::inner_product(key, key + dim, &qkv_[token * width_ + head * dim], 0.0));
          total += weight;
          for (int i = 0; i < dim; ++i) sums[i] += weight * key[shape_.kv_heads * dim + i];
        }
        for (const double sum : sums) output.push_back(sum / total);
      }
    }
    return output;
  }

  Values Run(Backend& backend, int chunk, int block_size) const {
    std::vector<int32_t> table(CeilDiv(kTokens, block_size));
    std::iota(table.begin(), table.end(), 0);
    std::shuffle(table.begin(), table.end(), std::mt19937(6));
    KvCacheView cache{.dtype = dtype_, .heads = shape_.kv_heads, .head_dim = shape_.dim};
    const Buffer memory =
        *backend.Allocate(backend.KvCacheBytes(cache, std::ssize(table) * block_size));
    std::ranges::fill(memory.as<uint8_t>(), 0xFF);  // NaN in every dtype
    cache.data = memory.data();

    Values qkv = qkv_;
    Values output(kTokens * shape_.heads * shape_.dim);
    for (int first = 0; first < kTokens; first += chunk) {
      const Range rows{first, std::min(first + chunk, kTokens)};
      Batch batch{.block_tables = table,
                  .blocks_per_seat = static_cast<int32_t>(table.size()),
                  .block_size = block_size};
      std::vector<PlannedToken> tokens;
      for (int at = first; at < rows.end; ++at)
        tokens.push_back({0, at, 0, static_cast<int32_t>(batch.CacheSlot(0, at))});
      batch.tokens = tokens;
      backend.Attention(batch, {.qkv = View(qkv, kTokens).Rows(rows),
                                .heads = shape_.heads,
                                .heads_per_kv = shape_.heads_per_kv,
                                .head_offset = shape_.head_offset,
                                .scale = kScale,
                                .window = shape_.window,
                                .cache = cache,
                                .output = View(output, kTokens).Rows(rows)});
    }
    return output;
  }

 private:
  static constexpr float kScale = 0.25F;

  Shape shape_;
  DType dtype_;
  int width_;
  Values qkv_;
};

constexpr Shape kShapes[] = {{3, 1, 3, 0, 64, 0},  {2, 2, 1, 0, 24, 0}, {4, 2, 3, 2, 128, 100},
                             {7, 1, 7, 0, 80, 24}, {1, 1, 1, 0, 6, 1},  {1, 1, 4, 3, 16, 3}};

class AttentionTest : public ::testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, AttentionTest, AllDTypes(), DTypeName);

TEST_P(AttentionTest, BothKernelsMatchTheScalarTwin) {
  for (const Shape& shape : kShapes) {
    const Problem problem(shape, GetParam());
    const std::vector<double> expected = problem.ScalarTwin();
    CheckEverywhere(expected, 2e-5,
                    [&](Backend& backend) { return problem.Run(backend, 300, 16); });
    ExpectNear(problem.Run(*MakeBackend({.plain_attention = true}), 50, 7), expected, 2e-5);
  }
}

TEST_P(AttentionTest, BitsDependOnNeitherChunksNorBlocks) {
  const auto backend = MakeBackend({.threads = 2});
  for (const Shape& shape : kShapes) {
    const Problem problem(shape, GetParam());
    const Values decoded = problem.Run(*backend, 1, 16);
    for (const auto [chunk, block_size] : {std::pair{300, 16}, {37, 1}, {100, 24}, {5, 512}}) {
      EXPECT_TRUE(problem.Run(*backend, chunk, block_size) == decoded)
          << chunk << " " << block_size;
    }
  }
}

TEST_P(AttentionTest, ANonFiniteValueSpoilsOnlyTokensThatSeeIt) {
  Problem problem({1, 1, 1, 0, 16, 10}, GetParam());
  problem.PoisonValue(99);
  const Values output = problem.Run(*MakeBackend({}), 300, 16);
  for (int token = 0; token < Problem::kTokens; ++token) {
    EXPECT_EQ(std::isfinite(output[token * 16 + 15]), token < 99 || token >= 109) << token;
  }
}

}  // namespace
}  // namespace chorus
