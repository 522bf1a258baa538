#include "text/schema/strict_json.h"

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "util/status.h"

namespace chorus::schema {
namespace {

// Goes over a text that ParseJson took, to find what that forgave.
class StrictnessCheck final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_array(size_t) override { return true; }
  bool end_array() override { return true; }

  bool start_object(size_t) override {
    keys_.emplace_back();
    return true;
  }

  bool key(std::string& name) override {
    if (keys_.back().insert(name).second) return true;
    status_ = Invalid("the key ", PreviewJson(name), " is repeated");
    return false;
  }

  bool end_object() override {
    keys_.pop_back();
    return true;
  }

  bool parse_error(size_t position, const std::string&, const Json::exception&) override {
    status_ = Invalid("not valid JSON at byte ", position, " (JSON has no NaN or Infinity)");
    return false;
  }

  const absl::Status& status() const { return status_; }

 private:
  std::vector<absl::flat_hash_set<std::string>> keys_;  // of each open object
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Json> ParseStrictJson(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF"))
    return Invalid("not valid JSON at byte 1 (a byte order mark)");
  ASSIGN_OR_RETURN(Json value, ParseJson(text, INT64_MAX, LongIntegers::kKept));
  StrictnessCheck check;
  if (!Json::sax_parse(text, &check)) return check.status();
  return value;
}

}  // namespace chorus::schema
