#include "util/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(ChildCommand command) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!command.variables.contains(variable.substr(0, variable.find('='))))
      variables.push_back(variable);
  }
  for (const auto& [name, value] : command.variables)
    variables.push_back(absl::StrCat(name, "=", value));

  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  for (const auto [theirs, ours] : command.descriptors) {
    if (ours == ChildCommand::kNoInput) {
      posix_spawn_file_actions_addopen(&streams, theirs, "/dev/null", O_RDONLY, 0);
    } else {
      posix_spawn_file_actions_adddup2(&streams, ours, theirs);
    }
  }
  // Clear the signal mask, or the child would inherit our blocked stop signals.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command.words[0].c_str(), &streams, &attributes,
                                 PointersTo(command.words).data(), PointersTo(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + command.words[0]);
  return child;
}

}  // namespace chorus
