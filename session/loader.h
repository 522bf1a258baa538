// Opens a Session in stages, so that the caller can do its own work between them. A batch job
// checks its input before any download, and its journal before the weights are read.
#pragma once

#include <memory>
#include <set>

#include "session/self_check/link_trials.h"
#include "session/session.h"

namespace chorus {

// Every rank calls the stages in this order, and all get the same status from each.
class SessionLoader {
 public:
  // All three arguments must outlive the loader, and `world` and `console` also the session.
  SessionLoader(const SessionOptions& options, World& world, Console& console);

  // Forms the groups and starts the device.
  absl::Status OpenDevice();
  // Optional. Replaces the default that OpenDevice chose, with the same value on all ranks.
  absl::Status SetBf16Products(bool enabled);
  // Finds or downloads the files, and reads the config and the tokenizer. Rank 0's `wanted` decides
  // the revisions and the templates' date for all ranks.
  absl::Status ReadModel(ModelOptions wanted);
  // Checks the layout against the model and chooses the batch sizes. Allocates nothing yet.
  absl::Status ChooseSizes(const RequestLimits& limits);
  // Before loading, chooses the GPU kernels, connects the devices, and runs the self-check. With
  // `observed`, the setup's observers see every op on the CPU too.
  absl::Status LoadWeights(bool observed = false);
  absl::Status AllocateCache();
  absl::StatusOr<std::unique_ptr<Session>> Finish();

  // What the stages so far have found. The caller may change its config before ChooseSizes.
  SessionSetup& setup() const { return *setup_; }

 private:
  absl::Status Agree(const absl::Status& mine) { return AgreeOnStatus(world_.all(), mine); }
  Console& own_notices() const { return *setup_->console; }

  absl::Status FormGroups();
  absl::Status StartDevice(const SessionOptions& options);
  absl::Status FindFolder(const ModelOptions& wanted);
  absl::Status ReadFolder(ModelOptions wanted);
  void NoteIdleFlags() const;
  void NoteFormats() const;
  absl::Status ChooseKernels();
  absl::Status ReadWeights();

  // These are in loader_links.cc.
  absl::Status Connect(bool observed);
  absl::Status ConnectGroups();
  // Enables each doctor::Link that passes its trial. Reconnects the groups after a failure.
  absl::Status ChooseLinks();
  // Returns false if a trial failed, which disconnects the groups.
  absl::StatusOr<bool> TryLinks();
  bool Uses(doctor::Link link) const { return !failed_links_.contains(link); }
  void ObserveWork();

  const SessionOptions& options_;
  World& world_;
  Console& console_;
  std::shared_ptr<SessionSetup> setup_ = std::make_shared<SessionSetup>();
  BackendDefaults defaults_{};  // broadcast from the cohort's first rank
  std::set<doctor::Link> failed_links_;
  std::unique_ptr<Session> session_;
};

}  // namespace chorus
