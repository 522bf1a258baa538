#include "text/grammar/child_compiler.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "text/grammar/channel.h"
#include "util/file.h"
#include "util/own_files.h"
#include "util/spawn.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::grammars {

absl::StatusOr<std::unique_ptr<ChildCompiler>> ChildCompiler::Start() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return absl::UnavailableError(ErrnoError("create", "a socket").message());
  const absl::StatusOr<pid_t> id =
      Spawn({.words = {HelperPath("chorus-grammar")},
             .descriptors = {{STDIN_FILENO, ends[1]},
                             {STDOUT_FILENO, ChildCommand::kNoInput},
                             {STDERR_FILENO, ChildCommand::kNoInput}}});
  close(ends[1]);
  if (id.ok()) return std::unique_ptr<ChildCompiler>(new ChildCompiler(*id, ends[0]));
  close(ends[0]);
  return absl::UnavailableError(id.status().message());
}

ChildCompiler::~ChildCompiler() {
  close(socket_);
  kill(id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

absl::StatusOr<Automaton> ChildCompiler::Compile(const GrammarSource& source,
                                                 CompileLimits limits) {
  has_ended_ = true;
  Outcome outcome{};
  Automaton automaton;
  std::string reason;
  if (SendValue(socket_, Request{source.kind, source.may_start_with_space, limits}) &&
      SendList(socket_, source.text) && ReceiveValue(socket_, outcome)) {
    switch (outcome) {
      case Outcome::kCompiled:
        if (!ReceiveList(socket_, automaton.first_edge) || !ReceiveList(socket_, automaton.edges))
          break;
        has_ended_ = false;
        return automaton;
      case Outcome::kRefused:
        if (!ReceiveList(socket_, reason)) break;
        has_ended_ = false;
        return Invalid(Abbreviate(RepairUtf8(StripSpace(reason)), 400));  // it may quote the source
      case Outcome::kOutOfTime:
        return Invalid("it takes too long to compile; the limit is ", limits.milliseconds / 1e3,
                       " s of processor time");
      case Outcome::kOutOfMemory:
        return Invalid("it takes too much memory to compile; the limit is ", limits.mebibytes,
                       " MiB");
      case Outcome::kCrashed:
        return Invalid("XGrammar crashes on it; it may be nested too deeply");
    }
  }
  return absl::UnavailableError("chorus-grammar, which compiles grammars, is killed or cannot run");
}

void ChildCompiler::HangUp() { shutdown(socket_, SHUT_RDWR); }

}  // namespace chorus::grammars
