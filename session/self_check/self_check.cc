#include "session/self_check/self_check.h"

#include "runtime/cpu/cpu_backend.h"
#include "session/self_check/checks.h"

namespace chorus {

absl::Status CheckBeforeJob(Backend& gpu, Communicator& devices, const DecoderConfig& model,
                            DType dtype, bool deterministic, doctor::Exchanges exchanges,
                            const QuantizeOptions& quantize) {
  const auto explain = [&](const absl::Status& status) {
    if (status.ok()) return status;
    return absl::Status(status.code(),
                        absl::StrCat(gpu.Describe(), " failed its self-check in ", NameOf(dtype),
                                     ": ", status.message(), "; run chorus doctor to learn more"));
  };
  // Collectives go first, as a faulty kernel may leave the device unable to join them.
  if (devices.size() > 1) {
    RETURN_IF_ERROR(explain(doctor::CheckCollectives(gpu, devices, exchanges)));
  }

  // An unsupported head size is reported as it is, and not as a failed self-check.
  int head_dim = 0;
  for (const auto* block : model.All<AttentionConfig>())
    head_dim = std::max(head_dim, block->head_dim);
  RETURN_IF_ERROR(gpu.Reserve({.tokens = 1, .head_dim = head_dim}));
  std::vector<doctor::Check> checks = doctor::ShortChecks(model, dtype, deterministic, quantize);
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeCpuBackend({}));
  RETURN_IF_ERROR(doctor::SolveOnReference(checks, *cpu));
  for (const doctor::Check& check : checks) {
    RETURN_IF_ERROR(explain(doctor::RunCheck(check, gpu, deterministic)));
  }
  return absl::OkStatus();
}

}  // namespace chorus
