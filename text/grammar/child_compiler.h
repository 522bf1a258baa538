// Runs chorus-grammar, the program that holds XGrammar. See text/grammar/program/main.cc.
#pragma once

#include <sys/types.h>

#include <memory>

#include "absl/status/statusor.h"
#include "text/grammar/automaton.h"
#include "text/grammar/grammar.h"
#include "text/grammar/limits.h"

namespace chorus::grammars {

// One process, which compiles one grammar after another.
class ChildCompiler {
 public:
  static absl::StatusOr<std::unique_ptr<ChildCompiler>> Start();
  ChildCompiler(const ChildCompiler&) = delete;
  ChildCompiler& operator=(const ChildCompiler&) = delete;
  ~ChildCompiler();

  // Returns kUnavailable if the process ends with no answer, which is not the grammar's fault.
  absl::StatusOr<Automaton> Compile(const GrammarSource& source, CompileLimits limits);
  bool has_ended() const { return has_ended_; }

  // Makes Compile return, and the process end. Any thread may call it.
  void HangUp();

 private:
  ChildCompiler(pid_t id, int socket) : id_(id), socket_(socket) {}

  pid_t id_;
  int socket_;
  bool has_ended_ = false;
};

}  // namespace chorus::grammars
