#include <numbers>

#include "tests/unit/runtime/op_fixture.h"

namespace chorus {
namespace {

double Activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kNone:
      break;
  }
  return x;
}

struct Problem {
  Problem(MatrixShape matrix, int64_t token_count, Activation function, std::mt19937& random)
      : shape(matrix),
        tokens(token_count),
        activation(function),
        weights(RoundedTo(shape.dtype, RandomValues(shape.rows * shape.columns, random,
                                                    3 / std::sqrt(1.0F * shape.columns)))),
        bias(RandomValues(shape.rows, random)),
        input(RandomValues(tokens * shape.columns, random)) {}

  std::vector<double> ScalarTwin() const {
    std::vector<double> output;
    const auto dot = [&](int64_t token, int64_t row) {
      double sum = bias[row];
      for (int64_t k = 0; k < shape.columns; ++k) {
        sum += double{input[token * shape.columns + k]} * weights[row * shape.columns + k];
      }
      return sum;
    };
    for (int64_t token = 0; token < tokens; ++token) {
      for (int64_t row = 0; row < shape.outputs(); ++row) {
        output.push_back(0.5 * Activate(activation, dot(token, row)) *
                         (shape.gated ? dot(token, shape.outputs() + row) : 1));
      }
    }
    return output;
  }

  Matrix Load(Backend& backend) const {
    Matrix matrix = *backend.AllocateMatrix(shape);
    Values narrow(weights.size());
    ConvertValues(weights.data(), DType::kF32, narrow.data(), shape.dtype, weights.size());
    const Tensor rows{View(narrow, 1).data, shape.dtype, shape.rows, shape.columns};
    backend.WriteMatrixRows(rows.Rows({0, shape.rows / 3}), 0, matrix);
    backend.WriteMatrixRows(rows.Rows({shape.rows / 3, shape.rows}), shape.rows / 3, matrix);
    return matrix;
  }

  Values Run(Backend& backend, int64_t tokens_at_once) {
    const Matrix matrix = Load(backend);
    Values output(tokens * shape.outputs(), NAN);
    for (int64_t first = 0; first < tokens; first += tokens_at_once) {
      const Range rows{first, std::min(first + tokens_at_once, tokens)};
      backend.Linear({View(input, tokens).Rows(rows), &matrix, View(bias, 1), activation, 0.5F,
                      View(output, tokens).Rows(rows)});
    }
    return output;
  }

  MatrixShape shape;
  int64_t tokens;
  Activation activation;
  Values weights;
  Values bias;
  Values input;
};

class LinearTest : public ::testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(, LinearTest, AllDTypes(), DTypeName);

TEST_P(LinearTest, MatchesItsScalarTwinOnAwkwardShapes) {
  std::mt19937 random(1);
  for (const int64_t tokens : {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 25, 150}) {
    for (const auto [outputs, inputs] : {std::pair{1, 1}, {17, 33}, {161, 70}, {40, 1601}}) {
      const bool gated = random() % 2 == 0;
      Problem problem({outputs * (gated ? 2 : 1), inputs, GetParam(), gated}, tokens,
                      static_cast<Activation>(random() % 4), random);
      SCOPED_TRACE(::testing::Message() << tokens << " x " << inputs << " -> " << outputs);
      CheckEverywhere(problem.ScalarTwin(), 1e-4,
                      [&](Backend& backend) { return problem.Run(backend, tokens); });
    }
  }
}

TEST_P(LinearTest, GivesATokenTheSameBitsInAnyBatch) {
  std::mt19937 random(2);
  Problem problem({2 * 75, 1601, GetParam(), true}, 300, Activation::kSilu, random);
  for (const std::string& instruction_set : cpu::InstructionSets()) {
    const auto backend = MakeBackend({.threads = 2, .instruction_set = instruction_set});
    const Values alone = problem.Run(*backend, 1);
    for (const int64_t batch : {2, 5, 7, 64, 300})
      EXPECT_TRUE(problem.Run(*backend, batch) == alone) << batch;
  }
}

TEST_P(LinearTest, EmbeddingsComeFromTheSamePackedMatrix) {
  std::mt19937 random(3);
  const Problem problem({70, 9, GetParam()}, 1, Activation::kNone, random);
  const auto backend = MakeBackend({});
  const Matrix table = problem.Load(*backend);
  std::vector<PlannedToken> tokens(90);
  std::vector<double> expected;
  for (int id = 0; id < 90; ++id) {
    tokens[id].id = id;
    for (int i = 0; i < 9; ++i)
      expected.push_back(id >= 10 && id < 80 ? 2 * problem.weights[(id - 10) * 9 + i] : 0);
  }
  Values output(expected.size(), NAN);
  backend->Embed({.tokens = tokens},
                 {.table = &table, .first_row = 10, .scale = 2, .output = View(output, 90)});
  ExpectNear(output, expected, 0);
}

TEST(AddNorm, MatchesItsScalarTwin) {
  std::mt19937 random(4);
  for (const int size : {1, 7, 16, 41, 576}) {
    for (const bool centered : {false, true}) {
      constexpr int kTokens = 19;
      const Values residual = RandomValues(kTokens * size, random);
      Values delta = RandomValues(kTokens * size, random);
      Values weight = RandomValues(size, random);
      Values bias = RandomValues(size, random);
      std::vector<double> expected;
      for (int token = 0; token < kTokens; ++token) {
        const auto sum = [&](int i) {
          return residual[token * size + i] + 0.25 * delta[token * size + i];
        };
        double mean = 0;
        double squares = 0;
        for (int i = 0; centered && i < size; ++i) mean += sum(i) / size;
        for (int i = 0; i < size; ++i) squares += std::pow(sum(i) - mean, 2) / size;
        for (int i = 0; i < size; ++i) {
          expected.push_back((sum(i) - mean) / std::sqrt(squares + 1e-3) * weight[i] +
                             (centered ? bias[i] : 0));
        }
      }
      CheckEverywhere(expected, 1e-5, [&](Backend& backend) {
        Values updated = residual;
        Values output(residual.size());
        const NormWeights norm{View(weight, 1), centered ? View(bias, 1) : Tensor(), centered,
                               1e-3F};
        backend.AddNorm(
            {View(updated, kTokens), View(delta, kTokens), 0.25F, norm, View(output, kTokens)});
        return output;
      });
    }
  }
}

}  // namespace
}  // namespace chorus
