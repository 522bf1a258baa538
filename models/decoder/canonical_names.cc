#include "models/decoder/canonical_names.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "models/config/quantization_scheme.h"
#include "models/decoder/stacked_experts.h"
#include "util/status.h"

namespace chorus {
namespace {

// Where multimodal checkpoints keep their text model, in transformers 5 and 4.
constexpr auto kTextModels =
    std::to_array<std::string_view>({"model.language_model.", "language_model.model."});
// Text never reaches these modules, and the last drafts tokens without changing any.
constexpr auto kOtherModules = std::to_array<std::string_view>(
    {"visual.", "vision_tower.", "audio_tower.", "multi_modal_projector.", "mm_projector.",
     "embed_vision.", "embed_audio.", "mtp."});

struct Source {
  std::string tensor;
  std::optional<StackedPart> part;
};

// transformers 5 has other names than the published ones for two modules, and may save under them.
std::string PublishedName(std::string_view name, const ExpertNames& names) {
  constexpr std::string_view kBlock = "block_sparse_moe.";
  if (names.experts.starts_with(kBlock) && absl::ConsumePrefix(&name, "mlp."))
    return absl::StrCat(kBlock, name);
  if (name == absl::StrCat(absl::StripSuffix(names.router, ".layer"), ".weight"))
    return names.router + ".weight";
  return std::string(name);
}

class CanonicalView final : public Checkpoint {
 public:
  CanonicalView(std::unique_ptr<Checkpoint> stored, DecoderConfig config)
      : stored_(std::move(stored)), config_(std::move(config)) {}

  absl::Status AddAll() {
    std::vector<std::string> tensors = stored_->Names();
    std::ranges::sort(tensors);  // so that every rank meets the same fault
    for (const std::string& tensor : tensors) RETURN_IF_ERROR(AddStored(tensor));
    return absl::OkStatus();
  }

  std::vector<std::string> Names() const override {
    const auto names = std::views::keys(sources_);
    return {names.begin(), names.end()};
  }

  bool Has(std::string_view name) const override { return sources_.contains(name); }

  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    if (!Has(name)) return Missing(name);
    const Source& source = sources_.at(name);
    ASSIGN_OR_RETURN(StoredTensor tensor, stored_->Describe(source.tensor));
    if (source.part) {
      if (tensor.shape != source.part->stacked_shape) {
        return Invalid(tensor.file, ": tensor ", source.tensor, " has shape [",
                       absl::StrJoin(tensor.shape, ", "), "], and config.json calls for [",
                       absl::StrJoin(source.part->stacked_shape, ", "), "]");
      }
      tensor.shape = source.part->shape;
      if (source.part->transposed) tensor.format = {};  // its groups would run down the columns
    }
    if (source.tensor != name) absl::StrAppend(&tensor.file, " (", source.tensor, ")");
    return tensor;
  }

  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    const Source& source = sources_.at(name);
    if (source.part) return source.part->Read(*stored_, source.tensor, rows, columns, values);
    return stored_->Read(source.tensor, rows, columns, values);
  }

  absl::Status ReadQuantized(std::string_view name, Range rows,
                             const QuantizedRows& target) const override {
    const Source& source = sources_.at(name);
    if (source.part) return source.part->ReadQuantized(*stored_, source.tensor, rows, target);
    return stored_->ReadQuantized(source.tensor, rows, target);
  }

 private:
  absl::Status AddStored(const std::string& tensor) {
    const std::string_view bare = absl::StripPrefix(tensor, "model.");
    if (std::ranges::any_of(kOtherModules, [&](auto module) { return bare.starts_with(module); }))
      return absl::OkStatus();
    std::string name = InTextModel(tensor);
    for (const auto& [from, to] : config_.names.renamings) absl::StrReplaceAll({{from, to}}, &name);
    const std::optional<LayerTensor> split = SplitAtLayer(name, config_.names);
    if (!split) return Add(name, {tensor});
    if (split->layer >= config_.layers.size()) {
      // DeepSeek's layers for multi-token prediction follow the model's own.
      return stored_->Has(split->prefix + "eh_proj.weight") ? absl::OkStatus()
                                                            : Add(name, {tensor});
    }
    const ExpertsConfig* experts = config_.layers[split->layer].Find<ExpertsConfig>();
    if (experts == nullptr) return Add(name, {tensor});
    const std::string published = PublishedName(split->name, experts->names);
    const std::vector<StackedPart> parts =
        UnstackExperts(published, *experts, config_.hidden_size, IsPacked(tensor));
    for (const StackedPart& part : parts)
      RETURN_IF_ERROR(Add(split->prefix + part.name, {tensor, part}));
    return parts.empty() ? Add(split->prefix + published, {tensor}) : absl::OkStatus();
  }

  bool IsPacked(const std::string& tensor) const {
    if (!config_.quantization ||
        config_.quantization->packing != QuantizationConfig::Packing::kBlocks)
      return false;
    const absl::StatusOr<StoredTensor> stored = stored_->Describe(tensor);
    return stored.ok() && stored->format.is_quantized();  // a fault shows when it is asked for
  }

  std::string InTextModel(std::string_view tensor) {
    const std::string& base = config_.names.base;
    for (const std::string_view prefix : kTextModels) {
      if (!absl::ConsumePrefix(&tensor, prefix)) continue;
      text_model_ = prefix;
      return absl::StrCat(base, tensor);
    }
    // transformers 5 may save under its own name for Nemotron's backbone.
    if (absl::ConsumePrefix(&tensor, "model.")) return absl::StrCat(base, tensor);
    return std::string(absl::StripPrefix(tensor, "language_model."));
  }

  absl::Status Add(const std::string& name, const Source& source) {
    const auto [twin, added] = sources_.try_emplace(name, source);
    if (added) return absl::OkStatus();
    ASSIGN_OR_RETURN(const StoredTensor tensor, stored_->Describe(source.tensor));
    return Invalid(tensor.file, ": tensors ", twin->second.tensor, " and ", source.tensor,
                   " hold the same weight");
  }

  // Names the tensor as this checkpoint would have.
  absl::Status Missing(std::string_view name) const {
    std::string tensor(name);
    const ExpertsConfig* experts = config_.Find<ExpertsConfig>();
    const std::optional<LayerTensor> split = SplitAtLayer(name, config_.names);
    if (experts != nullptr && split && split->name.starts_with(experts->names.experts) &&
        !experts->names.stacked_down.empty() && !HasLoneExperts(experts->names)) {
      const bool down = absl::StrContains(split->name, experts->expert.names.down);
      tensor = absl::StrCat(split->prefix,
                            down ? experts->names.stacked_down : experts->names.stacked_gate_up,
                            name.ends_with(".bias") ? "_bias" : "");
    }
    if (!text_model_.empty() && tensor.starts_with(config_.names.base))
      tensor.replace(0, config_.names.base.size(), text_model_);
    const absl::Status status = stored_->Describe(tensor).status();
    return status.ok() ? Invalid("tensor ", name, " is missing from the weights") : status;
  }

  bool HasLoneExperts(const ExpertNames& names) const {
    return std::ranges::any_of(std::views::values(sources_), [&](const Source& source) {
      return !source.part && absl::StrContains(source.tensor, names.experts);
    });
  }

  std::unique_ptr<Checkpoint> stored_;
  DecoderConfig config_;
  absl::flat_hash_map<std::string, Source> sources_;
  std::string_view text_model_;  // one of kTextModels, if the checkpoint is multimodal
};

}  // namespace

std::optional<LayerTensor> SplitAtLayer(std::string_view name, const TensorNames& names) {
  std::string_view rest = absl::StripPrefix(name, names.base);
  if (!absl::ConsumePrefix(&rest, names.layers)) return std::nullopt;
  const size_t dot = rest.find('.');
  size_t layer = 0;
  if (dot == std::string_view::npos || !absl::SimpleAtoi(rest.substr(0, dot), &layer))
    return std::nullopt;
  rest.remove_prefix(dot + 1);
  return LayerTensor{std::string(absl::StripSuffix(name, rest)), layer, std::string(rest)};
}

absl::StatusOr<std::unique_ptr<Checkpoint>> WithCanonicalNames(std::unique_ptr<Checkpoint> stored,
                                                               const DecoderConfig& config) {
  auto view = std::make_unique<CanonicalView>(std::move(stored), config);
  RETURN_IF_ERROR(view->AddAll());
  return view;
}

}  // namespace chorus
