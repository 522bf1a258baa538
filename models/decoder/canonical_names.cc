#include "models/decoder/canonical_names.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::string_view kTextModel = "model.language_model.";

enum class Stack { kNone, kGateUp, kDown };

struct Source {
  std::string tensor;
  Stack stack = Stack::kNone;
  int64_t first_row = 0;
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

Stack StackOf(std::string_view name, const ExpertNames& names) {
  if (name.empty()) return Stack::kNone;
  if (name == names.stacked_gate_up || name == names.experts + "gate_up_proj")
    return Stack::kGateUp;
  if (name == names.stacked_down || name == names.experts + "down_proj") return Stack::kDown;
  return Stack::kNone;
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
    if (source.stack != Stack::kNone) {
      const int64_t count = config_.experts->count;
      const int64_t size = config_.experts->size;
      const int64_t hidden = config_.hidden_size;
      const bool down = source.stack == Stack::kDown;
      const auto expected =
          down ? std::vector{count, hidden, size} : std::vector{count, 2 * size, hidden};
      if (tensor.shape != expected) {
        return Invalid(tensor.file, ": tensor ", source.tensor, " has shape [",
                       absl::StrJoin(tensor.shape, ", "), "], and config.json calls for [",
                       absl::StrJoin(expected, ", "), "]");
      }
      tensor.shape = {down ? hidden : size, expected.back()};
    }
    if (source.tensor != name) absl::StrAppend(&tensor.file, " (", source.tensor, ")");
    return tensor;
  }

  absl::Status Read(std::string_view name, Range rows, Range columns,
                    std::span<std::byte> values) const override {
    const Source& source = sources_.at(name);
    return stored_->Read(source.tensor, rows + source.first_row, columns, values);
  }

  absl::Status ReadQuantized(std::string_view name, Range rows,
                             const QuantizedRows& target) const override {
    const Source& source = sources_.at(name);
    return stored_->ReadQuantized(source.tensor, rows + source.first_row, target);
  }

 private:
  absl::Status AddStored(const std::string& tensor) {
    if (tensor.starts_with("model.visual.") || tensor.starts_with("mtp.")) return absl::OkStatus();
    std::string name = tensor;
    if (tensor.starts_with(kTextModel)) {
      multimodal_ = true;
      name.replace(0, kTextModel.size(), config_.names.base);
    }
    const std::optional<LayerTensor> split = SplitAtLayer(name, config_.names);
    if (!split) return Add(name, {tensor});
    if (split->layer >= config_.layers.size()) {
      // DeepSeek's layers for multi-token prediction follow the model's own.
      return stored_->Has(split->prefix + "eh_proj.weight") ? absl::OkStatus()
                                                            : Add(name, {tensor});
    }
    if (!config_.layers[split->layer].sparse) return Add(name, {tensor});
    const std::string published = PublishedName(split->name, config_.names.experts);
    const Stack stack = StackOf(published, config_.names.experts);
    return stack == Stack::kNone ? Add(split->prefix + published, {tensor})
                                 : AddStack(split->prefix, tensor, stack);
  }

  absl::Status AddStack(const std::string& layer, const std::string& tensor, Stack stack) {
    const ExpertNames& names = config_.names.experts;
    const int64_t size = config_.experts->size;
    for (int64_t expert = 0; expert < config_.experts->count; ++expert) {
      const auto add = [&](const std::string& matrix, int64_t first_row) {
        return Add(absl::StrCat(layer, names.experts, expert, ".", matrix, ".weight"),
                   {tensor, stack, first_row});
      };
      if (stack == Stack::kDown) {
        RETURN_IF_ERROR(add(names.down, expert * config_.hidden_size));
      } else {
        RETURN_IF_ERROR(add(names.gate, 2 * expert * size));
        RETURN_IF_ERROR(add(names.up, (2 * expert + 1) * size));
      }
    }
    return absl::OkStatus();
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
    const ExpertNames& names = config_.names.experts;
    const std::optional<LayerTensor> split = SplitAtLayer(name, config_.names);
    if (split && split->name.starts_with(names.experts) && !names.stacked_down.empty() &&
        !HasLoneExperts()) {
      tensor = split->prefix + (name.ends_with(names.down + ".weight") ? names.stacked_down
                                                                       : names.stacked_gate_up);
    }
    if (multimodal_ && tensor.starts_with(config_.names.base))
      tensor.replace(0, config_.names.base.size(), kTextModel);
    const absl::Status status = stored_->Describe(tensor).status();
    return status.ok() ? Invalid("tensor ", name, " is missing from the weights") : status;
  }

  bool HasLoneExperts() const {
    return std::ranges::any_of(std::views::values(sources_), [&](const Source& source) {
      return source.stack == Stack::kNone &&
             source.tensor.find(config_.names.experts.experts) != std::string::npos;
    });
  }

  std::unique_ptr<Checkpoint> stored_;
  DecoderConfig config_;
  absl::flat_hash_map<std::string, Source> sources_;
  bool multimodal_ = false;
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
