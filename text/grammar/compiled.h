// What a Grammar holds.
#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "text/grammar/automaton.h"
#include "text/grammar/mask_table.h"
#include "text/grammar/vocabulary.h"

namespace chorus::grammars {

class Compiled {
 public:
  Compiled(Automaton automaton, std::shared_ptr<const Vocabulary> vocabulary)
      : automaton_(std::move(automaton)), vocabulary_(std::move(vocabulary)) {}

  const Automaton& automaton() const { return automaton_; }
  const Vocabulary& vocabulary() const { return *vocabulary_; }

  // The table that the grammar's matchers share. It is a new one if they have none, or have `full`.
  std::shared_ptr<MaskTable> SharedTable(const MaskTable* full = nullptr) const {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<MaskTable> table = table_.lock();
    if (table == nullptr || table.get() == full)
      table_ = table = std::make_shared<MaskTable>(automaton_, *vocabulary_);
    return table;
  }

 private:
  Automaton automaton_;
  std::shared_ptr<const Vocabulary> vocabulary_;
  mutable std::mutex mutex_;
  // Weak, so that a grammar that is only kept for later rows stays small.
  mutable std::weak_ptr<MaskTable> table_;
};

}  // namespace chorus::grammars
