#include "text/tokenizer/tokenizer_file.h"

#include <string>

#include "util/json.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

// Packs the tables, and copies the rest of the document to a short text for ParseJson.
class TableReader final : public nlohmann::json_sax<Json> {
 public:
  absl::StatusOr<TokenizerFile> Parse(std::string_view text) && {
    if (!Json::sax_parse(text, this)) return error_;
    // The library takes a NUL for the end of its input.
    if (const size_t at = text.find('\0'); at != std::string_view::npos) return NotJson(at + 1);
    ASSIGN_OR_RETURN(Json settings, ParseJson(rest_));
    if (!settings.is_object()) return Invalid("expected a JSON object");
    return TokenizerFile{std::move(tables_), std::make_shared<const Json>(std::move(settings))};
  }

  bool null() override { return Scalar("null"); }
  bool boolean(bool value) override { return Scalar(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return Scalar(std::to_string(value)); }
  bool number_float(double, const std::string& text) override { return Scalar(text); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return Open('{'); }
  bool start_array(size_t) override { return Open('['); }
  bool end_object() override { return Close('}'); }
  bool end_array() override { return Close(']'); }

  bool number_unsigned(uint64_t value) override {
    if (table_ != Table::kVocab || value >= kMaxVocabSize) return Scalar(std::to_string(value));
    tables_.ids.push_back(value);
    return true;
  }

  bool string(std::string& value) override {
    if (table_ != Table::kMerges) return Scalar(QuoteJson(value));
    if (depth_ > kTableDepth) {
      tables_.merges.Add(value);
      return true;
    }
    const std::string_view line = value;
    if (line.starts_with("#version")) return true;
    const size_t space = line.find(' ');
    if (space == std::string_view::npos || space != line.rfind(' ')) return BadEntry();
    tables_.merges.Add(line.substr(0, space));
    tables_.merges.Add(line.substr(space + 1));
    ++merge_count_;
    return true;
  }

  bool key(std::string& name) override {
    if (table_ == Table::kVocab) tables_.tokens.Add(name);
    if (table_ != Table::kNone) return true;
    if (depth_ == 1) in_model_ = name == "model";
    last_key_ = name;
    absl::StrAppend(&rest_, QuoteJson(name), ":");
    return true;
  }

  bool parse_error(size_t position, const std::string&, const Json::exception&) override {
    return Fail(NotJson(position));
  }

 private:
  // kOther is a table in a form that BPE doesn't use. It is skipped, and the model refused later.
  enum class Table { kNone, kVocab, kMerges, kOther };
  static constexpr int kTableDepth = 3;  // the file, "model", the table

  static absl::Status NotJson(size_t position) {
    return Invalid("not valid JSON at byte ", position, "; the file may be damaged or cut short");
  }

  bool Fail(absl::Status error) {
    error_ = std::move(error);
    return false;
  }

  bool BadEntry() {
    if (table_ == Table::kMerges) {
      return Fail(Invalid("model.merges[", merge_count_, "] is not a pair of tokens"));
    }
    return Fail(Invalid("model.vocab: the id of ", Quoted(tables_.tokens[tables_.ids.size()]),
                        " must be a whole number below ", kMaxVocabSize));
  }

  bool Scalar(std::string_view text) {
    if (table_ == Table::kOther) return true;
    if (table_ != Table::kNone) return BadEntry();
    absl::StrAppend(&rest_, text, depth_ > 0 ? "," : "");
    return true;
  }

  bool Open(char bracket) {
    if (++depth_ > kMaxJsonDepth) {
      return Fail(Invalid("JSON is nested more than ", kMaxJsonDepth, " levels deep"));
    }
    if (table_ == Table::kOther) return true;
    if (table_ == Table::kMerges && depth_ == kTableDepth + 1 && bracket == '[') return true;
    if (table_ != Table::kNone) return BadEntry();
    rest_ += bracket;
    if (depth_ != kTableDepth || !in_model_) return true;
    if (last_key_ == "vocab") table_ = bracket == '{' ? Table::kVocab : Table::kOther;
    if (last_key_ == "merges") table_ = bracket == '[' ? Table::kMerges : Table::kOther;
    if ((table_ == Table::kVocab && !tables_.ids.empty()) ||
        (table_ == Table::kMerges && merge_count_ > 0)) {
      return Fail(Invalid("model.", last_key_, " appears twice"));
    }
    return true;
  }

  bool Close(char bracket) {
    if (--depth_ < kTableDepth) table_ = Table::kNone;
    if (table_ == Table::kMerges) {
      if (tables_.merges.size() != 2 * (merge_count_ + 1)) return BadEntry();
      ++merge_count_;
    }
    if (table_ != Table::kNone) return true;
    if (rest_.back() == ',') rest_.pop_back();
    rest_ += bracket;
    if (depth_ > 0) rest_ += ',';
    return true;
  }

  BpeTables tables_;
  std::string rest_;
  absl::Status error_;
  std::string last_key_;
  Table table_ = Table::kNone;
  size_t merge_count_ = 0;
  int depth_ = 0;
  bool in_model_ = false;
};

}  // namespace

absl::StatusOr<TokenizerFile> ParseTokenizerFile(std::string_view text) {
  return TableReader().Parse(text);
}

}  // namespace chorus::tokenization
