#include "runtime/step_plan.h"

#include <algorithm>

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
  ban_updates.clear();
  logits.clear();
  restores.clear();
  checkpoints.clear();
  saves.clear();
  cohort = {};
}

bool StepPlan::IsDecode() const {
  return !tokens.empty() && logits.size() == tokens.size() &&
         std::ranges::adjacent_find(tokens, Continues) == tokens.end();
}

bool StepPlan::SharesSpans() const {
  return std::ranges::any_of(tokens, [](const auto& token) { return token.shared_spans > 0; });
}

void StepPlan::Serialize(std::string& bytes) const {
  bytes.clear();
  Put(tokens, bytes);
  Put(block_updates, bytes);
  Put(ban_updates, bytes);
  Put(logits, bytes);
  Put(restores, bytes);
  Put(checkpoints, bytes);
  Put(saves, bytes);
  bytes.append(reinterpret_cast<const char*>(&cohort), sizeof(cohort));
}

void StepPlan::Deserialize(std::string_view bytes) {
  Take(bytes, tokens);
  Take(bytes, block_updates);
  Take(bytes, ban_updates);
  Take(bytes, logits);
  Take(bytes, restores);
  Take(bytes, checkpoints);
  Take(bytes, saves);
  bytes.copy(reinterpret_cast<char*>(&cohort), sizeof(cohort));
}

}  // namespace chorus
