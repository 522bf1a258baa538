#include "coordinator/membership.h"

#include <chrono>
#include <thread>
#include <utility>

#include "util/status.h"
#include "util/test_hooks.h"

namespace chorus::coordinator {

Membership::Membership(CoordinatorOptions options, double wait_timeout_seconds, World& world,
                       Console& console, Hooks hooks)
    : options_(std::move(options)),
      world_(world),
      console_(console),
      on_stop_overdue_(std::move(hooks.on_stop_overdue)),
      network_(world, {.always_tcp = options_.forced,
                       .host = options_.host,
                       .port = options_.port.value_or(0),
                       .heartbeat_timeout_seconds = options_.heartbeat_timeout_seconds,
                       .wait_timeout_seconds = wait_timeout_seconds,
                       .excuses_silence = TestHold::SuspendsDeadlines,
                       .on_notice = [&console](std::string_view text) { console.Notice(text); },
                       .on_stop_request = std::move(hooks.on_stop_request),
                       .on_ending = std::move(hooks.on_ending),
                       .on_report = std::move(hooks.on_report)}) {}

absl::Status Membership::Join(std::optional<double> time_limit,
                              const std::function<void()>& on_connected) {
  if (world_.all().size() == 1) {
    if (!options_.forced && (options_.port || !options_.host.empty())) {
      console_.Notice(
          "--coordinator-host and --coordinator-port have no effect on one process without "
          "--use-coordinator");
    }
    if (options_.heartbeat_timeout_seconds != CoordinatorOptions().heartbeat_timeout_seconds)
      console_.Notice("--heartbeat-timeout has no effect on one process");
  }
  const absl::Status joined = network_.Join();
  on_connected();
  RETURN_IF_ERROR(joined);
  // Progress in a download or a large input or output renews the other ranks' timeouts. Not while
  // steps run: a replica that is stuck must time out, however well the others get on.
  console_.ListenToProgress([this] {
    if (!steps_run_) network_.ReportAdvance();
  });
  stop_watcher_.emplace(
      is_root() ? time_limit : std::nullopt, world_.uses_mpi(),
      [this, rank = world_.all().rank()](const std::string& cause) {
        network_.RequestStop(rank == 0 ? cause : absl::StrCat(cause, " to rank ", rank));
      },
      on_stop_overdue_);
  return absl::OkStatus();
}

absl::Status Membership::Agree(const absl::Status& mine) {
  AbortIfOutOfStep(mine);
  absl::Status agreed = AgreeOnStatus(world_.all(), mine);
  AbortIfOutOfStep(agreed);
  return agreed;
}

ExitCode Membership::Leave(ExitCode mine) {
  network_.ExpectClose();
  const auto codes = AllGatherValue(world_.all(), mine);
  AbortOnError(codes.status());
  return codes->front();
}

void Membership::Lead(absl::FunctionRef<absl::Status()> steps) {
  leads_ = true;
  steps_run_ = true;
  const absl::Status status = steps();
  AbortIfOutOfStep(status);
  if (!status.ok()) Fail(status.message());
  steps_run_ = false;
}

void Membership::AbortOnError(const absl::Status& status) {
  if (status.ok()) return;
  // The replica's lead may be failing for the same reason, so let it report first.
  if (!is_root() && !leads_) std::this_thread::sleep_for(std::chrono::seconds(5));
  network_.Fail(NamingRank(status.message()));
}

void Membership::AbortIfOutOfStep(const absl::Status& status) {
  if (absl::IsAborted(status) && world_.uses_mpi()) AbortOnError(status);
}

void Membership::Fail(std::string_view message) {
  network_.Fail(is_root() ? std::string(message) : NamingRank(message));
}

std::string Membership::NamingRank(std::string_view message) const {
  return absl::StrCat("rank ", world_.all().rank(), ": ", message);
}

}  // namespace chorus::coordinator
