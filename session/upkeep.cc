#include "session/upkeep.h"

#include "models/checkpoint/weight_loader.h"
#include "models/locate/new_weights.h"
#include "util/catching.h"
#include "util/status.h"

namespace chorus {

// Each change has two halves: one that may fail and can be undone, and, once the ranks have agreed
// on how that went, one that makes it final.
class Upkeep {
 public:
  Upkeep(Session& session, World& world)
      : session_(session),
        all_(world.all()),
        backend_(*session.setup_->device.backend),
        model_(*session.model_),
        moves_weights_(backend_.defaults().dedicated_memory) {}

  absl::Status Reload(const std::filesystem::path& folder, const std::filesystem::path& root) {
    const FileFence fence(root, "--weights-root");
    // Rank 0 chooses for all, as a trainer may finish another save meanwhile.
    std::string save;
    RETURN_IF_ERROR(Agree(Reading([&]() -> absl::Status {
      if (all_.rank() > 0) return absl::OkStatus();
      ASSIGN_OR_RETURN(save, FindNewWeights(folder, fence));
      return absl::OkStatus();
    })));
    RETURN_IF_ERROR(Keep(BroadcastString(all_, save, 0)));
    const SessionSetup& setup = session_.setup();
    std::unique_ptr<Checkpoint> checkpoint;
    RETURN_IF_ERROR(Agree(Reading([&]() -> absl::Status {
      ASSIGN_OR_RETURN(checkpoint,
                       OpenNewWeights(save, fence, setup.config, setup.config_overrides));
      return absl::OkStatus();
    })));
    return Reload(*checkpoint);
  }

  absl::Status Reload(const Checkpoint& checkpoint) {
    RETURN_IF_ERROR(AgreeOnRest());
    std::unique_ptr<WeightLoader> loader;
    RETURN_IF_ERROR(Agree(Reading([&]() -> absl::Status {
      ASSIGN_OR_RETURN(loader, model_.RequestWeights(checkpoint));
      return loader->CheckValues();
    })));

    // Every weight keeps its address, so the CUDA graphs stay valid.
    session_.ClearPrefixCache();
    const absl::Status read = Reading([&] { return loader->LoadAll(); });
    RETURN_IF_ERROR(AwaitDevice());
    const absl::Status loaded = Agree(read);
    session_.has_weights_ = loaded.ok();
    return Annotate(loaded, "the old weights are partly overwritten, so load others");
  }

  absl::Status Release(MemoryParts parts) {
    RETURN_IF_ERROR(AgreeOnRest());
    const bool weights = parts.weights && !session_.weights_released_;
    const bool cache = parts.cache && !session_.cache_released_;
    if (weights && moves_weights_) {
      if (const absl::Status copied = Agree(model_.weights().CopyToHost()); !copied.ok()) {
        model_.weights().FreeOnHost();
        return Annotate(copied, "cannot keep the weights in host memory");
      }
    }
    if (cache) session_.ClearPrefixCache();
    Free({weights, cache}, /*workspace=*/(weights || cache) && HoldsAll());
    session_.weights_released_ |= weights;
    session_.cache_released_ |= cache;
    RETURN_IF_ERROR(AwaitDevice());
    return Agree(absl::OkStatus());  // so that no rank returns before all have released
  }

  absl::Status Resume(MemoryParts parts) {
    RETURN_IF_ERROR(AgreeOnRest());
    const bool weights = parts.weights && session_.weights_released_;
    const bool cache = parts.cache && session_.cache_released_;
    const bool workspace =
        !HoldsAll() && weights == session_.weights_released_ && cache == session_.cache_released_;
    const absl::Status allocated = Catching([&]() -> absl::Status {
      if (weights && moves_weights_) RETURN_IF_ERROR(model_.weights().CopyToDevice());
      if (workspace) RETURN_IF_ERROR(model_.AllocateWorkspace());
      return cache ? session_.executor_->AllocateMemory() : absl::OkStatus();
    });
    RETURN_IF_ERROR(AwaitDevice());
    absl::Status taken = Agree(allocated);
    if (absl::IsAborted(taken)) return taken;
    if (!taken.ok()) {
      Free({weights, cache}, workspace);
      return Annotate(taken, "the memory stays released, as not enough of it is free");
    }
    if (weights) model_.weights().FreeOnHost();
    session_.weights_released_ &= !weights;
    session_.cache_released_ &= !cache;
    return absl::OkStatus();
  }

 private:
  // A file on NFS that has been deleted gives kAborted, which here would mean a lost rank.
  static absl::Status Reading(absl::FunctionRef<absl::Status()> work) {
    const absl::Status status = Catching(work);
    return absl::IsAborted(status) ? absl::DataLossError(status.message()) : status;
  }

  // The session keeps the errors from which there is no way back.
  absl::Status Keep(const absl::Status& status) {
    if (absl::IsAborted(status)) session_.failure_.Update(status);
    return status;
  }

  // A device keeps its first error, so this rank cannot go on, and leaves the others out of step.
  absl::Status AwaitDevice() {
    const absl::Status status = backend_.Finish();
    return status.ok() ? status : Keep(absl::AbortedError(status.message()));
  }

  absl::Status Agree(const absl::Status& mine) { return Keep(AgreeOnStatus(all_, mine)); }

  absl::Status AgreeOnRest() {
    absl::Status status = session_.failure_;
    if (!session_.sinks_.empty() || !session_.executor_->idle())
      status.Update(absl::FailedPreconditionError("requests are still running"));
    return Agree(status);
  }

  bool HoldsAll() const { return !session_.weights_released_ && !session_.cache_released_; }

  // The graphs go first, with the workspace, since they hold the addresses of all the rest.
  void Free(MemoryParts parts, bool workspace) {
    if (workspace) model_.FreeWorkspace();
    if (parts.cache) session_.executor_->FreeMemory();
    if (parts.weights && moves_weights_) model_.weights().FreeOnDevice();
  }

  Session& session_;
  Communicator& all_;
  Backend& backend_;
  LoadedModel& model_;
  bool moves_weights_;
};

absl::Status ReloadWeights(Session& session, World& world, const std::filesystem::path& folder,
                           const std::filesystem::path& root) {
  return Upkeep(session, world).Reload(folder, root);
}

absl::Status ReloadWeights(Session& session, World& world, const Checkpoint& checkpoint) {
  return Upkeep(session, world).Reload(checkpoint);
}

absl::Status ReleaseMemory(Session& session, World& world, MemoryParts parts) {
  return Upkeep(session, world).Release(parts);
}

absl::Status ResumeMemory(Session& session, World& world, MemoryParts parts) {
  return Upkeep(session, world).Resume(parts);
}

}  // namespace chorus
