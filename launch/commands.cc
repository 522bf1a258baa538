#include "launch/commands.h"

#include <exception>

#include "batch/job.h"
#include "batch/tokenize.h"
#include "server/serve.h"
#include "session/doctor/doctor.h"
#include "util/ticker.h"

namespace chorus {
namespace {

// The other ranks wait with no timeout. If they went on, Slurm would end the job step: by srun
// --wait once one has exited, or after 300 s in the fence of MPI_Finalize.
ExitCode OnRankZero(World& world, absl::FunctionRef<ExitCode()> command) {
  const ExitCode code = world.all().rank() == 0 ? command() : kExitComplete;
  if (world.all().size() == 1) return code;
  const std::jthread patience =
      StartTicker(std::chrono::milliseconds(100), [&] { world.RenewWaits(); });
  // Unlike a broadcast, an all-gather also holds rank 0 until every rank has arrived.
  if (!AllGatherValue(world.all(), code).ok()) world.Abort(kExitFailed);
  return code;
}

}  // namespace

ExitCode RunCommand(const Options& options, World& world, Console& console, RankWatch& watch) {
  for (const std::string& notice : options.notices) console.Notice(notice);
  if (!HasHeartbeats(options.command)) watch.Pause();
  try {
    switch (options.command) {
      case Command::kGenerate:
      case Command::kScore:
      case Command::kLookahead:
      case Command::kDecide:
        return RunJob(options, world, console, [&] { watch.Pause(); });
      case Command::kServe:
        return Serve({options.serve, options, options, options.coordinator, options.warm_up}, world,
                     console, [&] { watch.Pause(); });
      case Command::kTokenize:
        return OnRankZero(world, [&] { return Tokenize(options, console); });
      case Command::kStatus:
        return OnRankZero(world, [&] { return ShowStatus(options.status, console); });
      case Command::kConvert:
        return OnRankZero(world,
                          [&] { return ConvertModel(options.model, options.convert, console); });
      case Command::kPlan:
        return OnRankZero(world, [&] { return Plan(options, console); });
      case Command::kDoctor:
        return options.bench.enabled ? BenchOps(options, options.bench, world, console)
                                     : Doctor(options, world, console);
      case Command::kNone:
        break;
    }
  } catch (const std::exception& error) {  // from the standard library: out of memory or threads
    console.Alarm(error.what());
    world.Abort(kExitFailed);
  }
  return kExitFailed;
}

}  // namespace chorus
