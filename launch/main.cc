#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "data/output_files.h"
#include "launch/commands.h"
#include "launch/options/command_line.h"
#include "launch/rank_watch.h"
#include "launch/terminal.h"
#include "session/tuning/trial.h"
#include "util/status.h"
#include "util/stop_watcher.h"

namespace chorus {
namespace {

// A file that we open would reuse a closed standard stream's descriptor and receive its output. So
// open /dev/null there, in the wrong direction, so that using the stream still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

// Each rank reads the config files itself, and on another node they may differ or be missing.
absl::Status AgreeOnOptions(const absl::StatusOr<Options>& options, Communicator& ranks) {
  RETURN_IF_ERROR(AgreeOnStatus(ranks, options.status()));
  std::string flags = options->flags_from_files;
  RETURN_IF_ERROR(BroadcastString(ranks, flags, 0));
  return AgreeOnStatus(ranks, flags == options->flags_from_files
                                  ? absl::OkStatus()
                                  : Invalid("--config gives other flags here than on rank 0; "
                                            "use a file that all ranks share"));
}

ExitCode Run(const std::vector<std::string>& arguments) {
  OccupyClosedStreams();
  // If our parent ignores it, the exit codes of our own children would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  if (arguments.size() == 1 && arguments[0] == tuning::kWorkerArgument)
    return tuning::RunWorker() ? kExitComplete : kExitFailed;
  const bool speaks = LauncherRank() == 0;
  Terminal console(speaks);
  absl::StatusOr<Options> options = ParseCommandLine(arguments);
  // Print help or a completion script without joining MPI: the caller may be a shell under mpirun.
  if (options.ok() && options->command == Command::kNone) {
    if (speaks) std::fputs(options->help.c_str(), stdout);
    return kExitComplete;
  }
  if (options.ok() && HasHeartbeats(options->command)) {
    // Ctrl-C also ends a `tee` that keeps the log, and the rows must still be saved.
    StopWatcher::HoldSignals(/*outlive_closed_pipes=*/options->command == Command::kServe ||
                             IsFileOutput(options->output.path));
  }
  if (options.ok()) {
    // Runs on the watchdog's thread, which may not call MPI. The launcher ends the other ranks.
    options->engine.on_stuck = [&console](std::string_view message) {
      console.Alarm(message);
      std::_Exit(kExitFailed);
    };
  }
  // Join the other ranks even after a bad flag: if one exited first, the launcher would kill rank 0
  // before it printed the error.
  Options limits = options.value_or(Options());
  if (!options.ok()) limits.engine.timeout_minutes = 1;
  RankWatch watch(limits);  // declared before `world`, so that it also covers MPI_Finalize
  const auto world = World::Join(60 * limits.engine.timeout_minutes);
  watch.Renew();
  absl::Status status = world.ok() ? AgreeOnOptions(options, (*world)->all()) : options.status();
  status.Update(world.status());
  if (absl::IsAborted(status)) {  // a rank is lost, and MPI cannot finish without it
    console.Alarm(status.message());
    std::_Exit(kExitStopped);
  }
  if (!status.ok()) console.Error(status.message());
  const ExitCode code = status.ok() ? RunCommand(*options, **world, console, watch) : kExitUsage;
  watch.WatchExit(code);
  return code;
}

}  // namespace
}  // namespace chorus

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only before a job starts
  return chorus::Run({argv + 1, argv + argc});
}
