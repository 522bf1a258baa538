#include "session/doctor/links.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "session/device.h"
#include "session/self_check/link_trials.h"
#include "util/status.h"

namespace chorus::doctor {
namespace {

absl::Status TryEachLink(const SessionOptions& options, Backend& backend, Communicator& hosts,
                         Findings& findings) {
  const BackendDefaults mine = backend.defaults();
  ASSIGN_OR_RETURN(const auto all, AllGatherValue(hosts, mine));
  const BackendDefaults& defaults = all.front();
  std::unique_ptr<Communicator> group;
  Buffer window;
  for (const Link link : kLinks) {
    if (group == nullptr) {
      absl::StatusOr<std::unique_ptr<Communicator>> connected = backend.Connect(hosts);
      RETURN_IF_ERROR(AgreeOnStatus(hosts, connected.status()));
      group = *std::move(connected);
    }
    // The model's width scales with the GPU: 4,096 for a GPU of 32 GiB or more.
    const LinkSetup setup{.backend = backend,
                          .hosts = hosts,
                          .tensor = *group,
                          .pipeline = *group,
                          .expert_groups = {.all = group.get(), .hosts = &hosts},
                          .tokens = defaults.max_batch_tokens,
                          .graph_tokens = defaults.max_batch_size,
                          .overlap_rows = OverlapRows(defaults),
                          .hidden = int64_t{8} * defaults.max_batch_size,
                          .experts = std::min(4 * hosts.size(), kMaxExperts),
                          .top_k = 4,
                          .timeout_seconds = 60 * options.engine.timeout_minutes};
    ASSIGN_OR_RETURN(const LinkVerdict verdict, TryLink(link, setup, window));
    std::string subject(NameOfLink(link));
    subject[0] = absl::ascii_toupper(subject[0]);
    if (verdict.failed || verdict.problem.ok()) {
      findings.Result(subject, verdict.problem);
    } else {
      findings.Fact(subject, absl::StrCat("not used: ", verdict.problem.message()));
    }
    RETURN_IF_ERROR(findings.Flush());
    if (verdict.failed) group = nullptr;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ExamineLinks(const SessionOptions& options, World& world, Console& console,
                          Findings& findings) {
  const absl::StatusOr<Device> device = OpenDevice(options, world, console);
  absl::Status status =
      device.ok() ? TryEachLink(options, *device->backend, world.all(), findings) : device.status();
  if (status.ok() || absl::IsAborted(status)) return status;
  findings.Result("Links between GPUs", status);
  return findings.Flush();
}

}  // namespace chorus::doctor
