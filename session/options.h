// How a session runs its model.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "models/locate/model_options.h"
#include "parallel/mesh.h"
#include "runtime/engine/scheduler.h"

namespace chorus {

enum class DeviceKind { kAuto, kCpu, kCuda };

// Unset values are chosen from the device and the model.
struct EngineOptions {
  DeviceKind device = DeviceKind::kAuto;
  std::optional<int> threads;
  std::string instruction_set = "auto";
  ParallelSizes parallel;
  bool sequence_parallel = false;
  std::optional<bool> nvls_dispatcher;  // else nccl
  std::optional<bool> deterministic;
  std::optional<bool> cuda_graphs;
  std::optional<bool> portable_kernels;
  double timeout_minutes = 60;  // of a wait for another rank
  std::optional<int> max_sequence_length;
  std::optional<int> max_batch_size;
  std::optional<int> max_batch_tokens;
  std::optional<int> block_size;
  std::optional<double> cache_gb;
  bool speculate = true;
  std::optional<bool> cache_latents;
  bool plain_attention = false;
  std::optional<bool> bf16_products;  // by default, on where that is faster
  // The policies in it go to the scheduler unchanged. ChooseSizes fills in the sizes.
  SchedulerOptions scheduling;
  // Called on another thread once a call into CUDA or NCCL has outlasted the timeout. Such a call
  // cannot be interrupted, so the chorus command exits from this callback.
  std::function<void(std::string_view message)> on_stuck;
};

struct SessionOptions {
  ModelOptions model;
  EngineOptions engine;
};

// The most that one request may ask for. A session sets memory aside for these.
struct RequestLimits {
  int max_alternatives = 0;     // top log-probabilities per position
  int max_bans = 0;             // banned token ids
  int max_biases = 0;           // tokens with a logit bias
  bool guides = false;          // whether it may have a Guide
  bool routed_experts = false;  // whether it may ask for them; every step then records them
};

}  // namespace chorus
