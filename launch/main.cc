#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "launch/commands.h"
#include "launch/options/command_line.h"

namespace chorus {
namespace {

ExitCode Run(const std::vector<std::string>& arguments) {
  const bool speaks = LauncherRank() == 0;
  Console console(speaks);
  const absl::StatusOr<Options> options = ParseCommandLine(arguments);
  // Also after a bad flag: a launcher that saw another rank exit first would kill rank 0 before it
  // has spoken.
  const auto world = World::Join(60 * (options.ok() ? options->engine.timeout_minutes : 1));
  if (!options.ok() || !world.ok()) {
    console.Error((options.ok() ? world.status() : options.status()).message());
    return kExitUsage;
  }
  for (const std::string& notice : options->notices) console.Notice(notice);

  try {
    switch (options->command) {
      case Command::kGenerate:
        return Generate(*options, **world, console);
      case Command::kTokenize:
        return Tokenize(*options, **world, console);
      case Command::kNone:
        break;
    }
  } catch (const std::exception& error) {  // from the standard library: out of memory or threads
    Console(/*speaks=*/true).Error(error.what());
    (*world)->Abort(kExitFailed);
  }
  if (speaks) std::fputs(options->help.c_str(), stdout);
  return kExitComplete;
}

}  // namespace
}  // namespace chorus

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only before a job starts
  return chorus::Run({argv + 1, argv + argc});
}
