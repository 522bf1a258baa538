// One rank's part of a running model: its device, its weights and its cache, sized for the job.
#pragma once

#include <memory>
#include <optional>
#include <set>

#include "launch/console.h"
#include "launch/device.h"
#include "launch/doctor/link_trials.h"
#include "launch/job/job_sizes.h"
#include "launch/model_files.h"
#include "launch/options/options.h"
#include "models/model_config.h"
#include "parallel/world.h"
#include "runtime/engine/executor.h"
#include "runtime/engine/scheduler.h"
#include "runtime/trace/observer.h"

namespace chorus {

// Its steps are called in order, on every rank. The ranks agree on each one's status.
class Replica {
 public:
  Replica(const Options& options, World& world, Console& console)
      : options_(options), world_(world), console_(console) {}

  // Forms the groups and starts the device.
  absl::Status Start();
  // Takes this setting in place of the default that Start chose. It is the same on all ranks.
  absl::Status SetBf16Products(bool enabled);
  // Only after Fit.
  absl::Status ChooseKernels(const ModelConfig& config, Console& console);
  // Lets the devices of a group reach each other, and checks that a GPU computes correctly.
  absl::Status Connect(const ModelConfig& config);
  // Chooses the sizes that depend on the model's config.
  absl::Status Fit(const ModelConfig& config);
  absl::Status LoadWeights(const ModelConfig& config, const ModelFolder& folder);
  absl::Status AllocateCache();
  // Tells every rank how much memory each has in use by now, as loaded_bytes.
  absl::Status MeasureMemory();
  // Only on the lead, while the other ranks follow.
  absl::Status WarmUp();

  // These hold once Start has succeeded. A replica's lead submits plans, and its other ranks
  // follow.
  const Mesh& mesh() const { return *mesh_; }
  int index() const { return mesh_->Coordinate(Axis::kData, world_.all().rank()); }
  bool leads() const { return hosts_->rank() == 0; }

  const Device& device() const { return device_; }
  // On rank 0, for run.json. Null on the CPU.
  const Json& kernels() const { return kernels_; }
  // They see spans only on a GPU or with --trace.
  trace::Observers& observers() { return observers_; }
  Executor& executor() { return *executor_; }
  const SchedulerOptions& scheduling() const { return sizes_.scheduling; }
  int max_sequence_length() const { return sizes_.executor.max_sequence_length; }
  const std::vector<int64_t>& loaded_bytes() const { return loaded_bytes_; }

 private:
  // One of this rank's groups, on host memory and on the device's.
  struct Group {
    std::unique_ptr<Communicator> hosts;
    std::unique_ptr<Communicator> devices;
  };

  absl::Status FormGroups();
  absl::Status ConnectGroups();
  // These are in replica_links.cc. The first leaves the groups connected, perhaps anew.
  absl::Status ChooseLinks(const DecoderConfig& model);
  // Says whether the groups are still connected.
  absl::StatusOr<bool> TryLinks(const DecoderConfig& model);
  bool Uses(doctor::Link link) const { return !failed_links_.contains(link); }
  void ObserveWork();
  void NoteIdleFlags(const DecoderConfig& model) const;

  const Options& options_;
  World& world_;
  Console& console_;
  trace::Observers observers_;
  std::optional<Mesh> mesh_;
  std::unique_ptr<Communicator> hosts_;  // all of this replica's ranks
  std::unique_ptr<Communicator> cohort_hosts_;
  std::unique_ptr<Communicator> cohort_leads_;  // none in a cohort of one
  Device device_;
  Json kernels_;
  BackendDefaults defaults_{};  // of the cohort's first rank
  Group tensor_;
  Group pipeline_;
  Group experts_;  // these two stay empty if they would hold this rank alone
  Group expert_tensor_;
  std::set<doctor::Link> failed_links_;
  Buffer window_;  // of the tensor group
  std::unique_ptr<Model> model_;
  std::unique_ptr<Executor> executor_;
  JobSizes sizes_;
  std::vector<int64_t> loaded_bytes_;
};

}  // namespace chorus
