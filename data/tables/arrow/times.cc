#include "data/tables/arrow/times.h"

#include <arrow/type.h>

#include "absl/time/time.h"

namespace chorus::tables {
namespace {

constexpr int64_t kSecondsOfYear0 = -62'167'219'200;
constexpr int64_t kSecondsOfYear10000 = 253'402'300'800;

struct TimeForm {
  absl::Duration unit;
  const char* format;
};

absl::Duration DurationOf(arrow::TimeUnit::type unit) {
  if (unit == arrow::TimeUnit::SECOND) return absl::Seconds(1);
  if (unit == arrow::TimeUnit::MILLI) return absl::Milliseconds(1);
  return unit == arrow::TimeUnit::MICRO ? absl::Microseconds(1) : absl::Nanoseconds(1);
}

TimeForm FormOf(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DATE32) return {absl::Hours(24), "%E4Y-%m-%d"};
  if (type.id() == arrow::Type::DATE64) return {absl::Milliseconds(1), "%E4Y-%m-%d"};
  if (type.id() != arrow::Type::TIMESTAMP)
    return {DurationOf(static_cast<const arrow::TimeType&>(type).unit()), "%H:%M:%E*S"};
  const auto& timestamp = static_cast<const arrow::TimestampType&>(type);
  return {DurationOf(timestamp.unit()),
          timestamp.timezone().empty() ? "%E4Y-%m-%d%ET%H:%M:%E*S" : "%E4Y-%m-%d%ET%H:%M:%E*SZ"};
}

}  // namespace

std::optional<std::string> FormatTime(int64_t value, const arrow::DataType& type) {
  const TimeForm form = FormOf(type);
  const absl::Time time = absl::UnixEpoch() + form.unit * value;
  if (time < absl::FromUnixSeconds(kSecondsOfYear0) ||
      time >= absl::FromUnixSeconds(kSecondsOfYear10000)) {
    return std::nullopt;
  }
  std::string text = absl::FormatTime(form.format, time, absl::UTCTimeZone());
  if (type.id() != arrow::Type::TIMESTAMP && ParseTime(text, type) != value) return std::nullopt;
  return text;
}

std::optional<int64_t> ParseTime(const std::string& text, const arrow::DataType& type) {
  const TimeForm form = FormOf(type);
  absl::Time time;
  if (!absl::ParseTime(form.format, text, absl::UTCTimeZone(), &time, nullptr)) return std::nullopt;
  const int64_t value = (time - absl::UnixEpoch()) / form.unit;  // the division saturates
  return absl::UnixEpoch() + form.unit * value == time ? std::optional(value) : std::nullopt;
}

}  // namespace chorus::tables
