// chorus-grammar: compiles grammars for chorus, which starts it. XGrammar cannot be interrupted,
// and a bad grammar can make it crash or take all time and memory, so it runs in a process of its
// own.
#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <new>
#include <string>
#include <thread>

#include "text/grammar/channel.h"
#include "text/grammar/limits.h"
#include "text/grammar/program/flatten.h"
#include "text/grammar/program/translate.h"

namespace chorus::grammars {
namespace {

constexpr int kSocket = STDIN_FILENO;

[[noreturn]] void GiveUp(Outcome outcome) {
  SendValue(kSocket, outcome);
  _exit(1);
}

void HandleSignals() {
  // A terminal or Slurm sends these to all of a job's processes. chorus decides what they mean.
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    std::signal(number, SIG_IGN);

  static char spare_stack[1 << 16];  // for when the stack has overflowed
  const stack_t stack{.ss_sp = spare_stack, .ss_size = sizeof(spare_stack)};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_flags = SA_ONSTACK;
  action.sa_handler = [](int number) {
    GiveUp(number == SIGPROF ? Outcome::kOutOfTime : Outcome::kCrashed);
  };
  for (const int number : {SIGPROF, SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL})
    sigaction(number, &action, nullptr);
}

void SetLimit(int resource, rlim_t bytes) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  setrlimit(resource, &limit);
}

void LimitMemory([[maybe_unused]] int64_t mebibytes) {
  SetLimit(RLIMIT_STACK, kMaxCompileStackBytes);
#ifndef __SANITIZE_ADDRESS__  // which reserves terabytes of addresses
  SetLimit(RLIMIT_AS, mebibytes << 20);
#endif
  std::set_new_handler([] { GiveUp(Outcome::kOutOfMemory); });
}

// 0 for no limit.
void LimitTime(int64_t milliseconds) {
  const itimerval timer{
      .it_value = {.tv_sec = milliseconds / 1000, .tv_usec = milliseconds % 1000 * 1000}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

// PR_SET_PDEATHSIG would not do: it fires when the thread that started us ends.
void ExitWhenParentHangsUp() {
  std::thread([] {
    // A handler that ran here could write into the middle of an answer.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    pollfd watched{.fd = kSocket, .events = POLLRDHUP};
    while (poll(&watched, 1, -1) <= 0) {
    }
    _exit(0);
  }).detach();
}

bool Answer(const Request& request, const std::string& text) {
  try {
    LimitMemory(request.limits.mebibytes);
    LimitTime(request.limits.milliseconds);
    const Automaton automaton =
        Flatten(Translate(request.kind, text), request.may_start_with_space);
    LimitTime(0);
    return SendValue(kSocket, Outcome::kCompiled) && SendList(kSocket, automaton.first_edge) &&
           SendList(kSocket, automaton.edges);
  } catch (const std::exception& error) {
    LimitTime(0);
    return SendValue(kSocket, Outcome::kRefused) &&
           SendList(kSocket, std::string_view(error.what()));
  }
}

void Serve() {
  ExitWhenParentHangsUp();  // first, or a lack of threads would count as a grammar's crash
  HandleSignals();
  Request request{};
  std::string text;
  while (ReceiveValue(kSocket, request) && ReceiveList(kSocket, text) && Answer(request, text)) {
  }
}

}  // namespace
}  // namespace chorus::grammars

#ifdef __SANITIZE_ADDRESS__
// In place of RLIMIT_AS. Reaching this limit counts as a crash.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() {
  return "hard_rss_limit_mb=2048:abort_on_error=1";
}
#endif

int main() { chorus::grammars::Serve(); }
