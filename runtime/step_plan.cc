#include "runtime/step_plan.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace chorus {
namespace {

template <typename T>
void Put(const std::vector<T>& items, std::string& bytes) {
  const uint64_t count = items.size();
  bytes.append(reinterpret_cast<const char*>(&count), sizeof(count));
  if (count > 0) bytes.append(reinterpret_cast<const char*>(items.data()), count * sizeof(T));
}

template <typename T>
void Take(std::string_view& bytes, std::vector<T>& items) {
  uint64_t count = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&count), sizeof(count)));
  items.resize(count);
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(items.data()), count * sizeof(T)));
}

}  // namespace

void StepPlan::Clear() {
  tokens.clear();
  block_updates.clear();
  rule_updates.clear();
  logits.clear();
  restores.clear();
  rollback_saves.clear();
  saves.clear();
  cohort = {};
}

bool StepPlan::IsDecode() const {
  return !tokens.empty() && logits.size() == tokens.size() &&
         std::ranges::adjacent_find(tokens, Continues) == tokens.end();
}

StepKind StepPlan::Kind() const {
  if (IsDecode()) return StepKind::kDecode;
  if (tokens.size() > kMostLightTokens || logits.size() > tokens.size()) return StepKind::kHeavy;
  int runs = 0;
  int64_t prompt_attention = 0;  // pairs of a query and a key
  for (size_t first = 0, last = 0; last < tokens.size(); ++last) {
    if (!EndsRun(tokens, last)) continue;
    const auto length = static_cast<int64_t>(last + 1 - std::exchange(first, last + 1));
    if (length > 1) ++runs;
    if (length >= kLongRun) prompt_attention += length * (tokens[last].position + 1);
  }
  constexpr int64_t kMostAttention = int64_t{kMostLightTokens} * kMostLightTokens;
  return runs <= kMostLightRuns && prompt_attention <= kMostAttention ? StepKind::kLight
                                                                      : StepKind::kHeavy;
}

bool StepPlan::SharesSpans() const {
  return std::ranges::any_of(tokens, [](const auto& token) { return token.shared_spans > 0; });
}

bool StepPlan::HasMasks() const {
  return std::ranges::any_of(logits, [](const auto& request) { return request.mask != kNoMask; });
}

void StepPlan::SetRules(int32_t seat, std::span<const LogitBias> biases,
                        std::span<const TokenId> bans) {
  int32_t index = 0;
  for (const auto [token, bias] : biases) {
    rule_updates.push_back({seat, index++, token});
    rule_updates.push_back({seat, index++, std::bit_cast<int32_t>(bias)});
  }
  for (const TokenId token : bans) rule_updates.push_back({seat, index++, token});
}

void StepPlan::Serialize(std::string& bytes) const {
  bytes.clear();
  Put(tokens, bytes);
  Put(block_updates, bytes);
  Put(rule_updates, bytes);
  Put(logits, bytes);
  Put(restores, bytes);
  Put(rollback_saves, bytes);
  Put(saves, bytes);
  bytes.append(reinterpret_cast<const char*>(&cohort), sizeof(cohort));
}

void StepPlan::Deserialize(std::string_view bytes) {
  Take(bytes, tokens);
  Take(bytes, block_updates);
  Take(bytes, rule_updates);
  Take(bytes, logits);
  Take(bytes, restores);
  Take(bytes, rollback_saves);
  Take(bytes, saves);
  bytes.copy(reinterpret_cast<char*>(&cohort), sizeof(cohort));
}

}  // namespace chorus
