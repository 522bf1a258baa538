#include "data/tables/arrow/int96.h"

#include <parquet/column_reader.h>
#include <parquet/metadata.h>

#include <array>
#include <cstdlib>

namespace chorus::tables {

arrow::Result<arrow::TimeUnit::type> ChooseInt96Unit(parquet::ParquetFileReader& file) {
  constexpr int64_t kMostDaysInNanoseconds = INT64_MAX / parquet::kNanosecondsPerDay;
  constexpr int kBatch = 1024;
  std::array<parquet::Int96, kBatch> values{};
  std::array<int16_t, kBatch> levels{};
  std::array<int16_t, kBatch> repeats{};
  bool has_nanoseconds = false;
  bool has_far_dates = false;
  const parquet::SchemaDescriptor& schema = *file.metadata()->schema();
  for (int column = 0; column < schema.num_columns(); ++column) {
    if (schema.Column(column)->physical_type() != parquet::Type::INT96) continue;
    for (int group = 0; group < file.metadata()->num_row_groups(); ++group) {
      const auto reader = file.RowGroup(group)->Column(column);
      for (int64_t count = 0; reader->HasNext();) {
        static_cast<parquet::Int96Reader&>(*reader).ReadBatch(kBatch, levels.data(), repeats.data(),
                                                              values.data(), &count);
        for (int64_t i = 0; i < count; ++i) {
          const parquet::DecodedInt96 time = parquet::DecodeInt96Timestamp(values[i]);
          has_nanoseconds |= time.nanoseconds % 1000 != 0;
          has_far_dates |=
              std::abs(static_cast<int64_t>(time.days_since_epoch)) >= kMostDaysInNanoseconds;
        }
      }
    }
  }
  if (has_nanoseconds && has_far_dates) {
    return arrow::Status::Invalid(
        "its INT96 timestamps have both nanoseconds and years outside 1678 to 2261");
  }
  return has_nanoseconds ? arrow::TimeUnit::NANO : arrow::TimeUnit::MICRO;
}

}  // namespace chorus::tables
