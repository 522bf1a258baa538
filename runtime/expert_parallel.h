// Brings tokens to the ranks that hold their experts, and the results back.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/parcel_plan.h"
#include "runtime/tensor_parallel.h"

namespace chorus {

// Device groups. None stands for this rank alone.
struct ExpertGroups {
  Communicator* all = nullptr;     // the ranks that hold every expert once between them
  Communicator* tensor = nullptr;  // those of them, consecutive, that share this rank's experts
  // The ranks of `all` on host memory. Without them, every step is treated as one that is replayed.
  Communicator* hosts = nullptr;
};

// In a step that is replayed, every rank's tokens go to every rank, padded to equal counts, so that
// the size of no message depends on the routing. In any other, the host reads each layer's routes,
// and sends parcels only to the ranks that need them.
class ExpertParallel {
 public:
  // The tokens that have come to this rank. There may be none.
  struct Visitors {
    Tensor inputs;
    std::span<const Route> routes;
    int routes_per_input;
    int64_t all_experts;  // as in ExpertLinearOp
  };

  // If `exact`, each route's result returns by itself. Otherwise a rank first sums its own, which
  // moves less data. With `registered`, the buffers are registered with the group.
  ExpertParallel(Backend& backend, ExpertGroups groups, bool exact, bool registered);

  bool alone() const { return all_.size() == 1; }
  Range MyExperts(int64_t experts) const {
    return Share(experts, all_.rank() / tensor_.size(), all_.size() / tensor_.size());
  }
  // Among the ranks that share this rank's experts.
  TensorParallel& within() { return within_; }

  // For steps of up to `step_tokens`, of which a rank brings up to `my_tokens`. Once is enough.
  absl::Status Reserve(int64_t step_tokens, int64_t my_tokens, int experts, int top_k,
                       int64_t hidden);
  // Undoes that, and within().Reserve.
  void FreeMemory();
  bool plans_on_host() const { return plan_.has_value(); }
  int64_t most_visits() const { return all_.size() * round_tokens_ * top_k_; }

  // All ranks bring equally many routes, of which those after `my_tokens` are padding. Buffers
  // would grow with the group, so the tokens go in rounds. Returns how many a rank brings to each.
  absl::StatusOr<int64_t> BeginLayer(std::span<const Route> routes, int64_t my_tokens,
                                     bool replayed);
  // A round is these three calls. `inputs` are for those of its tokens that aren't padding.
  absl::StatusOr<Visitors> Dispatch(Range round, const Tensor& inputs);
  // Where this rank's experts put their results, with the columns of within().ProjectionShare.
  Tensor Results(const Visitors& visitors);
  // Does `op` for this rank's tokens, on all ranks' results. `op.experts` are this rank's.
  absl::Status Combine(const Visitors& visitors, CombineExpertsOp op);

 private:
  Tensor View(const Buffer& buffer, int64_t rows) const {
    return {buffer.data(), backend_.activation_dtype(), rows, hidden_};
  }
  absl::StatusOr<Buffer> AllocateRows(int64_t rows, bool exchanged);
  absl::Status ReserveParcels(int64_t my_tokens);
  // Parcels leave from the first, and their results return there. They arrive in the second, and
  // their results leave from there. Each is a buffer that the experts don't need at that time.
  const Buffer& departures() const { return exact_ ? my_rows_ : results_; }
  const Buffer& arrivals() const { return exact_ ? results_ : all_rows_; }
  absl::StatusOr<Visitors> SendParcels(int64_t first_token, const Tensor& inputs);
  absl::StatusOr<Tensor> ReturnParcels();

  Backend& backend_;
  std::unique_ptr<Communicator> solo_ = MakeSoloCommunicator();
  Communicator& all_;
  Communicator& tensor_;
  Communicator* hosts_;
  TensorParallel within_;
  bool exact_;
  bool registered_;

  int64_t round_tokens_ = 0;  // that always fit
  int experts_ = 0;
  int top_k_ = 0;
  int64_t hidden_ = 0;
  Buffer all_routes_;
  Buffer my_rows_;   // this rank's inputs on their way out, then its results
  Buffer all_rows_;  // all ranks' inputs, then this rank's sums for them
  Buffer results_;   // [visits, hidden]

  std::span<const Route> routes_;  // of this layer
  bool sends_parcels_ = false;     // in this layer
  std::optional<ParcelPlan> plan_;
  Buffer host_routes_;
  Buffer parcel_tokens_;  // these three are those of a ParcelPlan::Round
  Buffer parcel_routes_;
  Buffer parcel_lists_;
  std::vector<Transfer> transfers_;
};

}  // namespace chorus
