#include "batch/side_file.h"

#include <algorithm>
#include <vector>

#include "data/input/input_files.h"
#include "data/output_files.h"
#include "util/draft_file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

bool BelongsToOutput(const std::filesystem::path& path, const std::string& output) {
  if (IsStandardOutput(output)) return path == RealPath("/dev/stdout");
  const OutputFiles files(output);
  const std::vector<std::filesystem::path> own = files.All();
  return std::ranges::count(own, path, RealPath) > 0 || LiesIn(path, files.output);
}

int64_t CountFlagsNaming(const std::filesystem::path& path, const JobOptions& options) {
  std::vector<std::string> names = options.config_paths;
  names.insert(names.end(), {options.html_path, options.trace.path, options.scoring.questions_path,
                             options.scoring.wording_path, options.prompt.prompt_template,
                             options.model.chat_template, options.model.tokenizer});
  return std::ranges::count_if(
      names, [&](const std::string& name) { return !name.empty() && IsSameFile(path, name); });
}

// People keep outputs in a model's folder, so names that look like results don't count.
bool BelongsToModel(const std::filesystem::path& path, const ModelOptions& model) {
  const std::string extension = Extension(path);
  const bool like_result = FormatByName(path) > FileFormat::kJson || extension == ".jsonl" ||
                           HasCompressedName(path) || extension == ".html" || IsDirectory(path);
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path() / "x";
  return !like_result && PathExists(path) &&
         std::ranges::any_of(std::array{model.name, model.megatron_path, model.tokenizer},
                             [&](const std::string& name) { return LiesIn(folder, name); });
}

// Whether a job on this input has written `files`, or begun to.
bool WasWrittenFrom(const OutputFiles& files, const std::string& input) {
  if (PathExists(files.journal)) return true;
  const Json record = ReadJsonObject(files.record).value_or(Json());
  const Json* settings = FindMember(record, "settings");
  const Json* earlier = settings != nullptr ? FindMember(*settings, "input") : nullptr;
  // Compare base names only, as the earlier run may have had another working directory.
  const auto last_part = [](const std::string& path) {
    return BaseName(RealPath(std::filesystem::path(path) / ""));
  };
  return earlier != nullptr && earlier->is_string() && last_part(*earlier) == last_part(input);
}

}  // namespace

absl::Status CheckOutputIsNoInput(const std::string& output, const JobOptions& options) {
  if (!IsFileOutput(output)) return absl::OkStatus();
  const OutputFiles files(output);
  if (!files.HasOutput()) return absl::OkStatus();
  const std::string& input = options.input.path;
  if (BelongsToInput(files.output, input) &&
      (!WasWrittenFrom(files, input) || IsSameFile(files.output, input)))
    return Invalid(files.name, " is both the input and the output, or a part of the input");
  if (CountFlagsNaming(files.output, options) > 0)
    return Invalid(files.name, " is both the output and the file of another flag");
  if (!PathExists(files.record) && BelongsToModel(files.name, options.model))
    return Invalid(files.name, " is a file of the model, and cannot be the output");
  return absl::OkStatus();
}

absl::StatusOr<std::filesystem::path> PrepareSideFile(const SideFile& file,
                                                      const JobOptions& options) {
  const std::string& name = file.name;
  if (!IsFileOutput(name) || name.ends_with('/') || IsDirectory(name))
    return Invalid(file.flag, " needs the name of a file");
  std::error_code error;
  std::filesystem::path path =
      std::filesystem::weakly_canonical(std::filesystem::absolute(name, error), error);
  if (error) return Invalid(file.flag, " ", name, ": ", error.message());
  // A new file in the input's folder or matching its glob would be read as a shard on resuming.
  if (BelongsToInput(path, options.input.path) || BelongsToOutput(path, options.output.path))
    return Invalid(file.flag, " needs a file of its own, apart from INPUT and OUTPUT");
  if (CountFlagsNaming(path, options) > 1)
    return Invalid(file.flag, " needs a file of its own, and another flag names ", name);

  std::filesystem::create_directories(path.parent_path(), error);
  // Test by creating a file, as access() tells root that it may write anywhere.
  RETURN_IF_ERROR(Annotate(DraftFile(path).status(), absl::StrCat(file.flag, " ", name)));
  if (!PathExists(path) || (options.output.overwrite && !BelongsToModel(name, options.model)))
    return path;
  ASSIGN_OR_RETURN(const File earlier, File::OpenToRead(path));
  std::string start(file.start.size(), ' ');
  if (earlier.ReadAt(0, std::as_writable_bytes(std::span(start))).ok() && start == file.start)
    return path;
  return Invalid(name, " exists, and is no ", file.noun, " of chorus; give ", file.flag,
                 " another name");
}

}  // namespace chorus
