#include "session/doctor/candidates.h"

#include <algorithm>

#include "session/tuning/trial_process.h"
#include "util/status.h"

namespace chorus::doctor {
namespace {

// Small ops that reach every kernel of every candidate.
std::vector<tuning::Trial> TrialsOfAllCandidates(const cuda::Gpu& gpu) {
  constexpr DType kType = DType::kBF16;
  std::vector<tuning::Trial> trials;
  const auto add = [&](const cuda::OpShape& shape, int64_t size) {
    const tuning::KernelSet candidates = tuning::CandidatesFor(shape, size, gpu);
    if (candidates.any()) trials.push_back({shape, size, candidates, /*timed=*/false});
  };
  add(
      cuda::ProductShape{
          .dtype = kType, .inputs = 512, .rows = 256, .input_stride = 512, .output_stride = 256},
      40);
  for (const int dim : {64, 128, 256}) {
    cuda::AttentionShape shape{.dtype = kType,
                               .heads = 2,
                               .kv_heads = 1,
                               .heads_per_kv = 2,
                               .head_dim = dim,
                               .value_dim = dim};
    for (const int window : {0, 100}) {
      shape.window = window;
      shape.decoding = false;
      add(shape, 260);
      shape.decoding = true;
      add(shape, 9);
    }
  }
  add(cuda::AttentionShape{.dtype = kType,
                           .kind = CacheKind::kKeysAndValues,
                           .heads = 4,
                           .kv_heads = 2,
                           .heads_per_kv = 2,
                           .head_dim = 128,
                           .value_dim = 128,
                           .code = CodeType::kFp8},
      260);
  for (const bool decoding : {false, true}) {
    add(cuda::AttentionShape{.decoding = decoding,
                             .dtype = kType,
                             .heads = 2,
                             .kv_heads = 1,
                             .heads_per_kv = 2,
                             .head_dim = 64,
                             .value_dim = 64,
                             .window = 100,
                             .sinks = true},
        decoding ? 9 : 40);
  }
  cuda::AttentionShape latents{.decoding = true,
                               .dtype = kType,
                               .kind = CacheKind::kLatents,
                               .heads = 2,
                               .kv_heads = 1,
                               .heads_per_kv = 2,
                               .head_dim = 576,
                               .value_dim = 512};
  add(latents, 3);
  latents.decoding = false;
  latents.expanded_key_dim = 192;
  latents.expanded_value_dim = 128;
  add(latents, 260);
  add(cuda::ExpertsShape{kType, 6, 8, 136, 272, /*gated=*/true, Activation::kSilu, 2}, 300);
  add(cuda::ExpertsShape{kType,
                         3,
                         4,
                         72,
                         48,
                         /*gated=*/true,
                         Activation::kSilu,
                         2,
                         /*weight=*/{},
                         /*biased=*/true,
                         {.limit = 1, .sharpness = 1.7F, .up_shift = 1}},
      40);
  for (const int group_size : {0, cuda::kFp8Block}) {
    const cuda::WeightKind fp8{CodeType::kFp8, /*fp8_inputs=*/true, group_size};
    add(cuda::ProductShape{.dtype = kType,
                           .inputs = 272,
                           .rows = 136,
                           .input_stride = 272,
                           .output_stride = 136,
                           .weight = fp8},
        22);
    add(cuda::ExpertsShape{kType, 3, 4, 144, 48, /*gated=*/true, Activation::kSilu, 2, fp8}, 40);
  }
  for (const RecurrenceRule rule : {RecurrenceRule::kMamba2, RecurrenceRule::kGatedDelta})
    add(cuda::ScanShape{kType, rule, 2, 1, 128, 32, 4, 2, 0}, 150);
  return trials;
}

std::string VerdictOn(const cuda::Candidate& candidate, const cuda::Gpu& gpu,
                      const tuning::Results& results) {
  if (const absl::Status status = cuda::CheckSource(candidate.source, gpu); !status.ok())
    return absl::StrCat("not available: ", status.message());
  bool has_run = false;
  for (const auto& [shape, op] : results) {
    if (const auto why = op.rejections.find(candidate.kernel); why != op.rejections.end())
      return absl::StrCat("REJECTED for ", shape, ": ", why->second);
    for (const auto& [size, times] : op.by_size) has_run |= times.contains(candidate.kernel);
  }
  return has_run ? "agrees with the portable kernel" : "not tried";
}

void ReportChoices(const cuda::Gpu& gpu, const std::string& subject, Findings& findings) {
  const absl::StatusOr<std::string> identity = tuning::IdentifyMachine(gpu);
  const absl::StatusOr<std::filesystem::path> file =
      identity.ok() ? tuning::ResultsFile(*identity) : identity.status();
  if (!file.ok()) return findings.Fact(subject + "choices", file.status().message());
  const tuning::Results results = tuning::ReadResults(*file);
  findings.Fact(subject + "choices", results.empty()
                                         ? "none yet; a model's first job makes them"
                                         : file->string() + ", which you can delete to try again");
  for (const auto& [shape, op] : results) {
    findings.Fact(subject + shape, op.DescribeWinners());
    for (const auto& [kernel, why] : op.rejections) {
      findings.Fact(subject + shape,
                    absl::StrCat(cuda::CandidateOf(kernel).name, " is REJECTED: ", why));
    }
  }
}

}  // namespace

void ReportCandidates(const cuda::Gpu& gpu, Findings& findings) {
  const std::string subject = absl::StrCat("GPU ", gpu.index, ", ");
  tuning::Results results;
  const absl::Status status =
      tuning::RunTrials(TrialsOfAllCandidates(gpu), {.setting = {gpu.index}}, results);
  if (!status.ok()) {
    findings.Fact(subject + "trials of kernels",
                  absl::StrCat("not all were run: ", status.message()));
  }
  for (const cuda::Candidate& candidate : cuda::AllKernels().subspan(1))
    findings.Fact(absl::StrCat(subject, candidate.name), VerdictOn(candidate, gpu, results));
  ReportChoices(gpu, subject, findings);
}

}  // namespace chorus::doctor
