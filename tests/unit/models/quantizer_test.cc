#include "models/quantize/quantizer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "models/quantize/column_share.h"
#include "runtime/check/values.h"
#include "runtime/cpu/instruction_set.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

using check::Values;

QuantizedRows QuantizeRow(Values& values, CodeType code, HostRows& memory) {
  const int64_t columns = std::ssize(values);
  const QuantizedRows row = memory.Make(QuantizedFormat(code, columns), 1, columns);
  Quantize({std::as_writable_bytes(std::span(values)).data(), DType::kF32, 1, columns}, row);
  return row;
}

Values ValuesOf(const QuantizedRows& rows, Range columns) {
  Values values;
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (int64_t column = columns.begin; column < columns.end; ++column)
      values.push_back(rows.Value(row, column));
  }
  return values;
}

TEST(Quantize, GivesTheSameCodesOnEveryInstructionSet) {
  std::mt19937 random(1);
  HostRows memory;
  for (const CodeType code : {CodeType::kInt8, CodeType::kInt4, CodeType::kFp8}) {
    for (const int columns : {1, 31, 64, 577, 2000}) {
      Values values = check::RandomValues(columns, DType::kBF16, random, 0.02F);
      Values first;
      for (const std::string& set : cpu::InstructionSets()) {
        ASSERT_OK(cpu::UseInstructionSet(set));
        const Values rounded = ValuesOf(QuantizeRow(values, code, memory), {0, columns});
        if (first.empty()) first = rounded;
        EXPECT_EQ(rounded, first) << NameOf(code) << " on " << set;
      }
    }
  }
  ASSERT_OK(cpu::UseInstructionSet("auto"));
}

TEST(Quantize, Int4IsNearerThanEvenStepsOverEachGroupsRange) {
  std::mt19937 random(2);
  HostRows memory;
  for (const float deviation : {1e-6F, 0.02F, 300.0F}) {
    Values values = check::RandomValues(4096, DType::kF32, random, deviation);
    const QuantizedRows row = QuantizeRow(values, CodeType::kInt4, memory);
    double error = 0;
    double even_error = 0;
    for (int first = 0; first < 4096; first += 32) {
      const auto [least, most] = std::ranges::minmax(std::span(values).subspan(first, 32));
      const double step = (double{most} - least) / 15;
      for (int i = first; i < first + 32; ++i) {
        error += std::pow(row.Value(0, i) - values[i], 2);
        even_error += std::pow(std::remainder(values[i], step), 2);
      }
    }
    EXPECT_LT(error, even_error) << deviation;
  }
}

TEST(Quantize, KeepsZerosAndMarksWhatIsNotFinite) {
  HostRows memory;
  for (const CodeType code : {CodeType::kInt8, CodeType::kInt4, CodeType::kFp8}) {
    Values values(70, 0);
    EXPECT_EQ(ValuesOf(QuantizeRow(values, code, memory), {0, 70}), values);
    values[69] = 3;
    EXPECT_EQ(ValuesOf(QuantizeRow(values, code, memory), {0, 69}), Values(69, 0));
    values[69] = INFINITY;
    EXPECT_TRUE(std::isnan(QuantizeRow(values, code, memory).Value(0, 0)));
  }
}

TEST(ColumnShare, HasTheValuesOfTheWholeRowsWhereverItIsCut) {
  std::mt19937 random(3);
  HostRows whole_memory;
  HostRows share_memory;
  for (int trial = 0; trial < 500; ++trial) {
    const int64_t columns = 1 + random() % 600;
    const int size = std::array{0, 16, 32, 48, 128}[random() % 5];
    const WeightFormat format{
        .code = random() % 2 == 0 ? CodeType::kInt4 : CodeType::kInt8,
        .scale = ScaleType::kInt8,
        .has_zeros = random() % 2 == 0,
        .groups = size == 0 ? 7 : static_cast<int32_t>(CeilDiv(columns, size)),
        .group_size = size};
    const QuantizedRows whole = whole_memory.Make(format, 3, columns);
    const auto byte = [&] { return static_cast<uint8_t>(random()); };
    std::generate_n(whole.codes, 3 * whole.code_pitch(), byte);
    std::generate_n(whole.row_scales, 3, byte);
    std::generate_n(whole.group_scales, 3 * whole.scale_pitch(), [&] { return std::byte{byte()}; });
    std::generate_n(whole.zeros, 3 * whole.zero_pitch(), byte);
    std::generate_n(whole.group_map, whole.map_pitch(), [&] { return byte() % 7; });

    const int64_t unit = trial % 2 == 0 ? 1 : 32;
    const auto begin = static_cast<int64_t>(random() % columns) / unit * unit;
    const Range cut{begin, begin + 1 + static_cast<int64_t>(random() % (columns - begin))};
    const QuantizedRows share = share_memory.Make(FormatOfShare(format, cut), 3, cut.size());
    CopyShare(whole, cut, share);
    ASSERT_EQ(ValuesOf(share, {0, cut.size()}), ValuesOf(whole, cut)) << trial;
    if (size % 32 == 0 && size > 0 && unit == 32) {
      EXPECT_FALSE(share.format.is_mapped());
    }
  }
}

}  // namespace
}  // namespace chorus
