#include "data/input/text/archive_rows.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "data/input/dataset_layout.h"
#include "data/input/text/text_rows.h"
#include "util/status.h"
#include "util/utf8_locale.h"

namespace chorus {
namespace {

// Iterates over an archive's files. An xz or bzip2 file counts as an archive of one unnamed file.
class Archive {
 public:
  static absl::StatusOr<std::shared_ptr<Archive>> Open(const std::filesystem::path& path,
                                                       std::string name) {
    constexpr size_t kBlockBytes = size_t{1} << 16;
    ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
    auto opened = std::make_shared<Archive>(std::move(file), std::move(name));
    archive* handle = opened->handle_.get();
    if (handle == nullptr) throw std::bad_alloc();
    std::array<char, 2> start{};
    RETURN_IF_ERROR(opened->file_.ReadAt(0, std::as_writable_bytes(std::span(start))));
    opened->is_zip_ = start == std::array{'P', 'K'};
    if (opened->is_zip_) {
      archive_read_support_format_zip_seekable(handle);
    } else {
      archive_read_support_filter_xz(handle);
      archive_read_support_filter_bzip2(handle);
      archive_read_support_format_raw(handle);
    }
    if (archive_read_open_fd(handle, opened->file_.descriptor(), kBlockBytes) != ARCHIVE_OK)
      return opened->Failure();
    return opened;
  }

  Archive(File file, std::string name) : file_(std::move(file)), name_(std::move(name)) {}

  bool is_zip() const { return is_zip_; }

  // None at the end.
  absl::StatusOr<std::optional<std::string>> NextFile() {
    const Utf8Locale locale;
    for (archive_entry* entry = nullptr;;) {
      const int result = archive_read_next_header(handle_.get(), &entry);
      if (result == ARCHIVE_EOF) return std::nullopt;
      if (result < ARCHIVE_WARN) return Failure();
      if (archive_entry_filetype(entry) != AE_IFREG) continue;
      if (!is_zip_) return "";
      const char* path = archive_entry_pathname_utf8(entry);
      if (path == nullptr) path = archive_entry_pathname(entry);
      if (path == nullptr)
        return Invalid(name_, " has a file whose name cannot be read; unpack it");
      return path;
    }
  }

  absl::StatusOr<std::optional<size_t>> Read(std::span<char> buffer) {
    const la_ssize_t count = archive_read_data(handle_.get(), buffer.data(), buffer.size());
    if (count < 0) return Failure();
    return count;
  }

  double FractionRead() const {
    return std::min(1.0, 1.0 * archive_filter_bytes(handle_.get(), -1) / file_.Size().value_or(1));
  }

 private:
  absl::Status Failure() const {
    const char* cause = archive_error_string(handle_.get());
    return Invalid("cannot unpack ", name_, ": ", cause != nullptr ? cause : "it is damaged");
  }

  File file_;
  std::string name_;
  bool is_zip_ = false;
  std::unique_ptr<archive, decltype(&archive_read_free)> handle_{archive_read_new(),
                                                                 archive_read_free};
};

class MemberBytes final : public ByteSource {
 public:
  explicit MemberBytes(std::shared_ptr<Archive> archive) : archive_(std::move(archive)) {}

  absl::StatusOr<std::optional<size_t>> Read(std::span<char> buffer,
                                             std::chrono::milliseconds) override {
    return archive_->Read(buffer);
  }
  std::optional<double> FractionRead() const override { return archive_->FractionRead(); }
  bool inflates() const override { return true; }

 private:
  std::shared_ptr<Archive> archive_;
};

absl::StatusOr<std::vector<std::string>> ChooseMembers(Archive& archive, const std::string& name) {
  std::vector<std::string> all;
  for (;;) {
    ASSIGN_OR_RETURN(std::optional<std::string> member, archive.NextFile());
    if (!member) break;
    if (*member == "[Content_Types].xml" || *member == "mimetype")
      return Unsupported(name, " is a spreadsheet or a document; save it as CSV");
    if (!member->starts_with("__MACOSX/")) all.push_back(*std::move(member));
  }
  if (all.size() == 1) return all;
  std::erase_if(all, [](const std::string& member) { return !IsDataFile(member); });
  if (all.empty()) return Invalid(name, " holds no JSON, CSV or text file");
  for (const std::string& member : all) {
    if (FormatByName(member) != FormatByName(all[0]))
      return Invalid(name, " holds both ", all[0], " and ", member, "; unpack the one to read");
  }
  return all;
}

class ZipRows final : public RowSource {
 public:
  ZipRows(std::shared_ptr<Archive> archive, std::vector<std::string> members, std::string name,
          InputOptions options, Console& console)
      : archive_(std::move(archive)),
        members_(std::move(members)),
        name_(std::move(name)),
        options_(std::move(options)),
        console_(console) {}

  absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) override {
    while (!done()) {
      if (rows_ == nullptr || rows_->done()) RETURN_IF_ERROR(OpenNextMember());
      ASSIGN_OR_RETURN(std::optional<SourceRow> row, rows_->Next(wait));
      if (row) return row;
    }
    return std::nullopt;
  }

  bool done() const override { return opened_ == members_.size() && rows_->done(); }
  std::optional<double> FractionRead() const override {
    return rows_ != nullptr ? rows_->FractionRead() : std::nullopt;
  }
  std::string_view unit() const override { return unit_; }
  const FormulaColumns* formula_columns() const override {
    return members_.size() == 1 && rows_ != nullptr ? rows_->formula_columns() : nullptr;
  }

 private:
  absl::Status OpenNextMember() {
    const std::string& member = members_[opened_];
    for (std::optional<std::string> found; found != member;) {
      ASSIGN_OR_RETURN(found, archive_->NextFile());
      if (!found) return Invalid(name_, " changed while it was read");
    }
    TextStream stream(std::make_unique<MemberBytes>(archive_),
                      absl::StrCat(name_, " (", member, ")"), options_.encoding);
    ASSIGN_OR_RETURN(rows_, ReadText(std::move(stream), member, options_, console_));
    unit_ = absl::StrCat("(", member, ") line");
    ++opened_;
    return absl::OkStatus();
  }

  std::shared_ptr<Archive> archive_;
  std::vector<std::string> members_;
  std::string name_;
  InputOptions options_;
  Console& console_;
  size_t opened_ = 0;
  std::unique_ptr<RowSource> rows_;
  std::string unit_;
};

}  // namespace

bool IsArchive(std::string_view start) {
  return start.starts_with("\xFD\x37zXZ") || start.starts_with("PK\x03\x04") ||
         (start.starts_with("BZh") && start.size() >= 10 && start.substr(4, 6) == "1AY&SY");
}

absl::StatusOr<std::unique_ptr<RowSource>> ReadArchive(const std::filesystem::path& path,
                                                       const std::string& name,
                                                       const InputOptions& options,
                                                       Console& console) {
  ASSIGN_OR_RETURN(std::shared_ptr<Archive> archive, Archive::Open(path, name));
  if (!archive->is_zip()) {
    RETURN_IF_ERROR(archive->NextFile().status());
    return ReadText(TextStream(std::make_unique<MemberBytes>(archive), name, options.encoding),
                    path, options, console);
  }
  ASSIGN_OR_RETURN(std::vector<std::string> members, ChooseMembers(*archive, name));
  ASSIGN_OR_RETURN(archive, Archive::Open(path, name));
  return std::make_unique<ZipRows>(std::move(archive), std::move(members), name, options, console);
}

}  // namespace chorus
