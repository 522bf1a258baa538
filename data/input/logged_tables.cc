#include "data/input/logged_tables.h"

#include <array>
#include <set>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

// A table in `format` has `folder` at its top, with an entry whose name starts with `prefix`.
struct Log {
  std::string_view format, folder, prefix;
};

constexpr auto kLogs = std::to_array<Log>({{"Delta", "_delta_log", ""},
                                           {"Hudi", ".hoodie", ""},
                                           {"Iceberg", "metadata", "snap-"},
                                           {"Paimon", "manifest", "manifest-list-"},
                                           {"Spark streaming", "_spark_metadata", ""}});

using HasEntry = absl::FunctionRef<bool(const fs::path& folder, std::string_view prefix)>;

// Every folder on the way from `top` to one of `files`.
std::set<fs::path> FoldersOf(const fs::path& top, std::span<const std::string> files) {
  std::set<fs::path> folders = {top};
  for (const std::string& file : files) {
    fs::path folder = top;
    for (const fs::path& name : fs::path(file).parent_path()) folders.insert(folder /= name);
  }
  return folders;
}

// Whether `name` is typical of a data folder inside a table.
bool IsPartOfTable(const std::string& name) {
  return name == "data" || name.starts_with("bucket-") || name.find('=') != std::string::npos;
}

absl::Status RefuseLogs(const std::set<fs::path>& folders, HasEntry has_entry) {
  for (const fs::path& folder : folders) {
    for (const Log& log : kLogs) {
      if (!has_entry(folder / log.folder, log.prefix)) continue;
      return Unsupported(folder.native(), " is a table whose rows depend on its ", log.format,
                         " log, ", log.folder, "; export it as plain Parquet");
    }
  }
  return absl::OkStatus();
}

bool HasLocalEntry(const fs::path& folder, std::string_view prefix) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with(prefix)) return true;
  }
  return false;
}

}  // namespace

absl::Status RefuseLoggedTables(const fs::path& folder, std::span<const std::string> files) {
  const std::set<fs::path> folders = FoldersOf(folder, files);
  RETURN_IF_ERROR(RefuseLogs(folders, HasLocalEntry));
  // Also check parents, after resolving symlinks: any of the folders may lie inside a table.
  std::set<fs::path> above;
  for (const fs::path& inner : folders) {
    for (fs::path part = RealPath(inner); IsPartOfTable(part.filename());)
      above.insert(part = part.parent_path());
  }
  return RefuseLogs(above, HasLocalEntry);
}

absl::Status RefuseLoggedTables(const std::string& id, const hub::Listing& listing,
                                std::span<const std::string> files) {
  return RefuseLogs(FoldersOf(id, files), [&](const fs::path& folder, std::string_view prefix) {
    const std::string start = (folder.lexically_relative(id) / prefix).native();
    const auto entry = listing.lower_bound(start);
    return entry != listing.end() && entry->first.starts_with(start);
  });
}

}  // namespace chorus
