#include "data/output/hf_command.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "util/file.h"
#include "util/spawn.h"
#include "util/status.h"

namespace chorus {
namespace {

// Returns kCancelled if `tick` asked for a stop.
absl::Status RunToItsEnd(const std::vector<std::string>& words, const std::string& token,
                         UploadTick tick) {
  ChildCommand command{words,
                       {{STDIN_FILENO, ChildCommand::kNoInput}, {STDOUT_FILENO, STDERR_FILENO}}};
  // The token goes in the environment, as any user can see a command's arguments.
  if (!token.empty()) command.variables["HF_TOKEN"] = token;
  ASSIGN_OR_RETURN(const pid_t child, Spawn(std::move(command)));
  int result = 0;
  for (pid_t ended = 0; ended == 0; ended = waitpid(child, &result, WNOHANG)) {
    if (!tick().empty()) kill(child, SIGTERM);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  if (WIFEXITED(result) && WEXITSTATUS(result) == 0) return absl::OkStatus();
  if (const std::string cause = tick(); !cause.empty())
    return absl::CancelledError("it was stopped by " + cause);
  return absl::UnavailableError(
      WIFEXITED(result) ? absl::StrCat("hf exited with ", WEXITSTATUS(result)) : "hf was killed");
}

// `hf` uploads a whole folder, so it gets one with just these files, under their new names.
absl::Status Stage(const HfUpload& upload, const std::filesystem::path& folder) {
  for (const auto& [name, text] : upload.texts)
    RETURN_IF_ERROR(WriteFileAtomically(folder / name, text));
  for (const auto& [name, file] : upload.files) {
    const std::filesystem::path link = folder / name;
    std::error_code error;
    std::filesystem::create_directories(link.parent_path(), error);
    if (symlink(std::filesystem::absolute(file, error).c_str(), link.c_str()) != 0)
      return ErrnoError("link", link.native());
  }
  return absl::OkStatus();
}

}  // namespace

bool HasHfCommand() {
  const char* path = std::getenv("PATH");
  for (const std::string_view folder : absl::StrSplit(path != nullptr ? path : "", ':')) {
    const std::filesystem::path file = std::filesystem::path(folder) / "hf";
    if (access(file.c_str(), X_OK) == 0 && !IsDirectory(file)) return true;
  }
  return false;
}

absl::Status RunHfUpload(const HfUpload& upload, UploadTick tick) {
  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error) / "chorus-upload-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return ErrnoError("create", folder);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder, error); };
  RETURN_IF_ERROR(Stage(upload, folder));
  std::vector<std::string> words = {"hf",   "upload", upload.repo,
                                    folder, ".",      "--repo-type=dataset"};
  words.emplace_back(upload.is_private ? "--private" : "--no-private");
  if (!upload.replaced.empty()) words.push_back("--delete=" + upload.replaced);
  return RunToItsEnd(words, upload.token, tick);
}

}  // namespace chorus
