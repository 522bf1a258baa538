#include "launch/job/column_stash.h"

#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "launch/input/column_names.h"
#include "launch/input/prompt_template.h"
#include "launch/output/columns.h"
#include "launch/output/output_files.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus {
namespace {

// A replica holds about a thousand rows, so smaller ones cost little.
constexpr size_t kLargeRowBytes = size_t{16} << 10;
constexpr size_t kLargeValueBytes = 256;

}  // namespace

ColumnStash::ColumnStash(const Options& options)
    : read_names_(options.input.wanted_columns),
      reads_all_(options.input.openai_batch || !options.scoring.wording.empty() ||
                 std::ranges::count(read_names_, "row") > 0),
      values_(std::make_shared<ScratchFile>(ScratchFolderFor(options.output.path))) {
  read_names_.insert(read_names_.end(), kStructuredColumns.begin(), kStructuredColumns.end());
  read_names_.insert(read_names_.end(), kColumnsBesideChat.begin(), kColumnsBesideChat.end());
  read_names_.push_back(options.sampling.column);
  if (IsScoring(options.command)) {
    read_names_.insert(read_names_.end(),
                       {"continuation", "choices", "questions", options.scoring.continuation_column,
                        options.scoring.choices_column});
  }
  for (std::string& name : read_names_) name = LooseName(name);
  std::random_device random;
  ticket_start_ = absl::StrCat("\"stashed-", random(), "-", random(), "-", random(), ":");
}

bool ColumnStash::MayBeRead(const std::string& name) const {
  return name.ends_with("_meta") || std::ranges::count(read_names_, LooseName(name)) > 0;
}

absl::StatusOr<std::shared_ptr<const coordinator::Row>> ColumnStash::Slim(const InputRow& row,
                                                                          coordinator::Row packed) {
  const uint64_t first = values_->size();
  if (!reads_all_ && row.text.size() >= kLargeRowBytes) {
    std::string slim;
    const char* copied = row.text.data();
    for (const auto& [key, value, text] : SplitJsonObject(row.text)) {
      if (value.size() < kLargeValueBytes || MayBeRead(key)) continue;
      slim.append(copied, value.data() - copied);
      absl::StrAppend(&slim, ticket_start_, values_->size(), ":", value.size(), "\"");
      RETURN_IF_ERROR(values_->Append(value));
      copied = value.data() + value.size();
    }
    slim.append(copied, row.text.data() + row.text.size());
    packed.text.swap(slim);
  }
  if (values_->size() == first) return std::make_shared<const coordinator::Row>(std::move(packed));
  return std::shared_ptr<const coordinator::Row>(
      new coordinator::Row(std::move(packed)),
      [values = values_, first, end = values_->size()](const coordinator::Row* gone) {
        values->Release(first, end - first);
        delete gone;
      });
}

absl::Status ColumnStash::Restore(std::string& result) const {
  if (values_->size() == 0) return absl::OkStatus();
  std::string whole;
  std::string_view rest = result;
  for (size_t at = 0; (at = rest.find(ticket_start_)) != std::string_view::npos;) {
    whole += rest.substr(0, at);
    rest.remove_prefix(at + ticket_start_.size());
    const std::string_view ticket = rest.substr(0, rest.find('"'));
    const std::pair<std::string_view, std::string_view> numbers = absl::StrSplit(ticket, ':');
    uint64_t offset = 0;
    size_t size = 0;
    if (!absl::SimpleAtoi(numbers.first, &offset) || !absl::SimpleAtoi(numbers.second, &size))
      return absl::InternalError("a stashed column has lost its place");
    ASSIGN_OR_RETURN(const std::string value, values_->Read(offset, size));
    whole += value;
    rest.remove_prefix(ticket.size() + 1);
  }
  result = std::move(whole.append(rest));
  return absl::OkStatus();
}

}  // namespace chorus
