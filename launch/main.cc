#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <vector>

#include "launch/commands.h"
#include "launch/options/command_line.h"
#include "launch/output/output_files.h"
#include "launch/rank_watch.h"
#include "launch/stop_watcher.h"
#include "launch/ticker.h"
#include "launch/tuning/trial.h"
#include "util/status.h"

namespace chorus {
namespace {

// A closed standard stream's number would go to the next file that we open, with its messages. In
// its place comes one that is open the wrong way round, so that using it still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

// Each rank reads the config files by itself, and may find others than rank 0 does, or none.
absl::Status AgreeOnOptions(const absl::StatusOr<Options>& options, Communicator& ranks) {
  RETURN_IF_ERROR(AgreeOnStatus(ranks, options.status()));
  std::string flags = options->config.flags;
  RETURN_IF_ERROR(BroadcastString(ranks, flags, 0));
  return AgreeOnStatus(ranks, flags == options->config.flags
                                  ? absl::OkStatus()
                                  : Invalid("--config gives other flags here than on rank 0; "
                                            "use a file that all ranks share"));
}

// For a command that rank 0 does alone, however long that takes. If the others went on, Slurm would
// end the step: by srun --wait once one has exited, or after 300 s in the fence of MPI_Finalize.
ExitCode WaitForRankZero(ExitCode code, World& world) {
  if (world.all().size() == 1) return code;
  const std::jthread patience =
      StartTicker(std::chrono::milliseconds(100), [&] { world.RenewWaits(); });
  // Unlike a broadcast, it also keeps rank 0 until all are here.
  if (!AllGatherValue(world.all(), code).ok()) world.Abort(kExitFailed);
  return code;
}

ExitCode RunCommand(const Options& options, World& world, Console& console, RankWatch& watch) {
  for (const std::string& notice : options.notices) console.Notice(notice);
  if (!RunsRows(options.command)) watch.Pause();
  try {
    switch (options.command) {
      case Command::kGenerate:
      case Command::kScore:
      case Command::kLookahead:
      case Command::kDecide:
        return RunJob(options, world, console, watch);
      case Command::kTokenize:
        return WaitForRankZero(Tokenize(options, world, console), world);
      case Command::kStatus:
        return WaitForRankZero(ShowStatus(options, world, console), world);
      case Command::kConvert:
        return WaitForRankZero(Convert(options, world, console), world);
      case Command::kPlan:
        return WaitForRankZero(Plan(options, world, console), world);
      case Command::kDoctor:
        return (options.bench.enabled ? BenchOps : Doctor)(options, world, console);
      case Command::kNone:
        break;
    }
  } catch (const std::exception& error) {  // from the standard library: out of memory or threads
    Console(/*speaks=*/true).Error(error.what());
    world.Abort(kExitFailed);
  }
  return kExitFailed;
}

ExitCode Run(const std::vector<std::string>& arguments) {
  OccupyClosedStreams();
  if (arguments.size() == 1 && arguments[0] == tuning::kWorkerArgument)
    return tuning::RunWorker() ? kExitComplete : kExitFailed;
  const bool speaks = LauncherRank() == 0;
  Console console(speaks);
  const absl::StatusOr<Options> options = ParseCommandLine(arguments);
  // A shell that a launcher started may ask for its completion, and must not take a rank's place.
  if (options.ok() && options->command == Command::kNone) {
    if (speaks) std::fputs(options->help.c_str(), stdout);
    return kExitComplete;
  }
  if (options.ok() && RunsRows(options->command)) {
    // Ctrl-C also ends a `tee` that keeps the log, and the rows must still be saved.
    StopWatcher::HoldSignals(/*outlive_closed_pipes=*/IsFileOutput(options->output.path));
  }
  // Also after a bad flag: a launcher that saw another rank exit first would kill rank 0 before it
  // has spoken.
  const Options limits = options.value_or(Options{.engine = {.timeout_minutes = 1}});
  RankWatch watch(limits);  // before the world, so that it outlasts MPI
  const auto world = World::Join(60 * limits.engine.timeout_minutes);
  watch.Renew();
  absl::Status status = world.ok() ? AgreeOnOptions(options, (*world)->all()) : options.status();
  status.Update(world.status());
  if (absl::IsAborted(status)) {  // a rank is lost, and MPI cannot finish without it
    Console(/*speaks=*/true).Error(status.message());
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
