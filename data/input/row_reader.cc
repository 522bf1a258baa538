#include "data/input/row_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "data/output_files.h"
#include "tasks/openai_request.h"
#include "util/digest.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using std::chrono::milliseconds;

constexpr std::string_view kBuiltInPrompt = "Once upon a time";
constexpr std::string_view kPlainLineAdvice =
    "; if plain lines among JSON rows are prompts, give --input-format text";
constexpr size_t kPreviewRows = 1000;
constexpr size_t kPreviewBytes = size_t{1} << 20;

bool Always(std::string_view) { return true; }

void MakePlain(std::string_view prompt, const std::string& encoding, InputRow& row) {
  if (std::min(FindInvalidUtf8(prompt), prompt.find('\0')) != std::string::npos) {
    row.error = Invalid(NotText(encoding).message(), ": ", Abbreviate(prompt, 120));
    return;
  }
  row.kind = RowKind::kPlain;
  row.columns["prompt"] = prompt;
  row.text = DumpJson(row.columns);
}

void Interpret(SourceRow read, const std::string& encoding, InputRow& row) {
  row.error = std::move(read.error);
  row.first_among_json = read.first_among_json;
  if (read.kind == RowKind::kPlain) return MakePlain(read.text, encoding, row);
  if (read.text.empty()) return;
  row.kind = read.kind;
  row.json_columns = std::move(read.json_columns);
  row.text = StripSpace(std::exchange(read.text, {}));
  absl::Status parsed = row.Parse();
  if (!parsed.ok() && FindInvalidUtf8(row.text) != std::string::npos) {
    row.text = RepairUtf8(row.text);  // so that the error row keeps its other columns
    row.error = NotText(encoding);
    if (row.Parse().ok()) return;
    parsed = row.error;
  }
  if (parsed.ok()) return;
  row.error = Invalid(parsed.message(), ": ", Abbreviate(row.text, 120),
                      row.text.starts_with('{') ? "" : kPlainLineAdvice);
  row.text = "{}";
}

}  // namespace

RowReader::RowReader(InputFiles files, const InputOptions& options)
    : files_(std::move(files)),
      prompts_(options.prompts),
      max_rows_(options.max_rows.value_or(INT64_MAX)) {
  if (prompts_.empty() && options.path.empty()) prompts_.emplace_back(kBuiltInPrompt);
}

void RowReader::AddPrompts() {
  for (const std::string& prompt : prompts_) {
    if (rows_ == max_rows_) break;
    Add(
        {.kind = RowKind::kPlain, .text = prompt},
        [&] { return absl::StrCat("--prompt number ", rows_); }, Always);
  }
}

void RowReader::Rewind(bool again) {
  ready_.clear();
  rows_ = 0;
  digest_ = 0;
  rewinds_ = again;
  AddPrompts();
  if (pipe_ != nullptr) return pipe_->Rewind();
  if (source_ != nullptr) facts_.Add(*source_);
  source_.reset();
  shards_opened_ = 0;
}

void RowReader::ColumnFacts::Add(const RowSource& source) {
  if (std::string schema = source.schema(); schema_digests.insert(Digest(schema)).second)
    schemas.push_back(std::move(schema));
  if (source.formula_columns() == nullptr) formulas.reset();
  if (!formulas) return;
  for (const auto& [name, kind] : *source.formula_columns()) {
    Formulas& known = formulas->try_emplace(name, kind).first->second;
    if (kind == Formulas::kGuarded) known = kind;
  }
}

RowReader::ColumnFacts RowReader::FactsSoFar() const {
  ColumnFacts facts = facts_;
  if (source_ != nullptr) facts.Add(*source_);
  return facts;
}

std::vector<std::string> RowReader::schemas() const { return FactsSoFar().schemas; }

std::set<std::string> RowReader::BareFormulaColumns() const {
  std::set<std::string> names;
  for (const auto& [name, kind] : FactsSoFar().formulas.value_or(FormulaColumns())) {
    if (kind == Formulas::kBare && (prompts_.empty() || name != "prompt")) names.insert(name);
  }
  return names;
}

absl::Status RowReader::OpenNextShard() {
  if (source_ != nullptr) facts_.Add(*source_);
  ASSIGN_OR_RETURN(source_, files_.Open(files_.shards()[shards_opened_]));
  ++shards_opened_;
  at_start_of_shard_ = true;
  if (CanReopen(files_.options())) return absl::OkStatus();
  auto pipe = std::make_unique<RecordedRows>(std::move(source_),
                                             ScratchFolderFor(files_.options().output_path));
  pipe_ = pipe.get();
  source_ = std::move(pipe);
  return absl::OkStatus();
}

absl::StatusOr<RowReader> RowReader::Open(const InputOptions& options, Console& console) {
  ASSIGN_OR_RETURN(InputFiles files, InputFiles::Find(options, console));
  RowReader reader(std::move(files), options);
  reader.AddPrompts();
  RETURN_IF_ERROR(reader.ReadPreview());
  if (reader.ready_.empty())
    return Invalid(options.path == "-" ? reader.files_.name() : options.path, " has no rows");
  const auto first = std::ranges::find_if(
      reader.ready_, [](const InputRow& row) { return row.error.ok() && !row.plain(); });
  reader.may_have_samples_ = options.may_have_samples;
  reader.openai_batch_ = options.may_be_openai_batch && first != reader.ready_.end() &&
                         IsOpenAiRequest(first->columns);
  for (InputRow& row : reader.ready_) row.is_request = reader.openai_batch_;
  return reader;
}

absl::Status RowReader::ReadPreview() {
  for (size_t bytes = 0; !exhausted() && ready_.size() < kPreviewRows && bytes < kPreviewBytes;) {
    const bool needed = ready_.empty();
    ASSIGN_OR_RETURN(const bool came, ReadRow(milliseconds(needed ? 60'000 : 0), Always));
    if (!came && !needed) break;
    if (came) bytes += ready_.back().text.size();
  }
  return absl::OkStatus();
}

bool RowReader::CanReopen(const InputOptions& options) {
  std::error_code error;
  return options.path != "-" && !std::filesystem::is_other(options.path, error);
}

bool RowReader::exhausted() const {
  return rows_ == max_rows_ ||
         (shards_opened_ == files_.shards().size() && (source_ == nullptr || source_->done()));
}

absl::StatusOr<std::optional<InputRow>> RowReader::Next(milliseconds wait) {
  return Skim(wait, Always);
}

absl::StatusOr<std::optional<InputRow>> RowReader::Skim(milliseconds wait, ParseIf parse_if) {
  if (pipe_ != nullptr && !rewinds_) pipe_->StopRecording();
  if (ready_.empty()) RETURN_IF_ERROR(ReadRow(wait, parse_if).status());
  if (ready_.empty()) return std::nullopt;
  InputRow row = std::move(ready_.front());
  ready_.pop_front();
  return row;
}

std::optional<double> RowReader::EstimateRows() const {
  if (exhausted()) return rows_;
  double all = 0;
  double read = 0;
  for (size_t i = 0; i < files_.shards().size(); ++i) {
    const auto bytes = static_cast<double>(files_.shards()[i].bytes);
    all += bytes;
    if (i + 1 < shards_opened_) read += bytes;
    if (i + 1 == shards_opened_) read += bytes * source_->FractionRead().value_or(0);
  }
  if (read > 0) return std::min<double>(rows_ * all / read, max_rows_);
  return max_rows_ < INT64_MAX ? std::optional<double>(max_rows_) : std::nullopt;
}

// InputFiles detects earlier outputs by their run.json, but chorus tokenize writes none.
absl::Status RowReader::RefuseTokenizedCopy(const SourceRow& first_of_shard) {
  const bool tokenized = absl::StrContains(first_of_shard.text, R"("tokenize_meta":)");
  if (!tokenized_) tokenized_ = tokenized;
  if (*tokenized_ == tokenized) return absl::OkStatus();
  return Invalid(files_.shards()[shards_opened_ - 1].name, tokenized ? " is" : " is not",
                 " an output of chorus tokenize, unlike the input's earlier files; name the files "
                 "to read, or move the others away");
}

absl::StatusOr<bool> RowReader::ReadRow(milliseconds wait, ParseIf parse_if) {
  while (!exhausted()) {
    if (source_ == nullptr || source_->done()) RETURN_IF_ERROR(OpenNextShard());
    ASSIGN_OR_RETURN(std::optional<SourceRow> read, source_->Next(wait));
    if (read) {
      if (std::exchange(at_start_of_shard_, false)) RETURN_IF_ERROR(RefuseTokenizedCopy(*read));
      const auto place = [&, number = read->number] {
        return absl::StrCat(files_.ShortName(files_.shards()[shards_opened_ - 1]), " ",
                            source_->unit(), " ", number);
      };
      Add(*std::move(read), place, parse_if);
      return true;
    }
    if (!source_->done()) break;
  }
  return false;
}

void RowReader::Add(SourceRow read, absl::FunctionRef<std::string()> place, ParseIf parse_if) {
  digest_ = Digest(read.text, digest_);
  InputRow& row = ready_.emplace_back(InputRow{{.index = rows_++, .is_request = openai_batch_}});
  row.digest = digest_;
  if (!parse_if(read.text)) return;
  row.origin = place();
  Interpret(std::move(read), files_.options().encoding, row);
}

}  // namespace chorus
