// The limits on compiling, and the life of the processes that do it.
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <latch>
#include <thread>

#include "tests/unit/grammar/toy_grammars.h"

namespace chorus {
namespace {

const GrammarSource kEasy{Kind::kRegex, "a+"};

// XGrammar unrolls this to 20 million states.
GrammarSource HugeSource() {
  std::string regex;
  for (int part = 0; part < 2000; ++part) regex += "(a{100}){100}";
  return {Kind::kRegex, regex};
}

std::vector<pid_t> OurChildren() {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t id = 0;
    pid_t parent = 0;
    std::string name;
    std::string state;
    std::ifstream(entry.path() / "stat") >> id >> name >> state >> parent;
    if (name == "(chorus-grammar)" && parent == getpid()) children.push_back(id);
  }
  return children;
}

class GrammarCompilerTest : public ::testing::Test {
 protected:
  void TearDown() override {
    compiler_.reset();
    EXPECT_THAT(OurChildren(), ::testing::IsEmpty());
  }

  GrammarCompiler& Start(grammars::CompileLimits limits = {}) {
    return compiler_.emplace(ToyTokenizer(), ToyWidth(), limits);
  }

  // A refusal is the source's fault, and leaves the compiler fit for the next.
  void ExpectRefused(const GrammarSource& source, const std::string& reason) {
    const absl::Status status = compiler_->Compile(source).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    EXPECT_ERROR(status, reason);
    EXPECT_OK(compiler_->Compile(kEasy));
  }

 private:
  std::optional<GrammarCompiler> compiler_;
};

TEST_F(GrammarCompilerTest, RefusesALargeSource) {
  Start();
  ExpectRefused({Kind::kRegex, std::string(grammars::kMaxSourceBytes + 1, 'a')}, "limit is 4 MiB");
}

TEST_F(GrammarCompilerTest, RefusesTooManyWaysToStart) {
  Start();
  std::string regex;
  for (int part = 0; part < 100'000; ++part) regex += "a?";
  ExpectRefused({Kind::kRegex, regex}, "too many ways");
}

TEST_F(GrammarCompilerTest, RefusesWhatTakesTooLong) {
  Start({.milliseconds = 200});
  ExpectRefused(HugeSource(), "too long to compile; the limit is 0.2 s");
}

#ifndef __SANITIZE_ADDRESS__  // which cannot run with a limit on addresses
TEST_F(GrammarCompilerTest, RefusesWhatTakesTooMuchMemory) {
  Start({.mebibytes = 40});
  ExpectRefused(HugeSource(), "too much memory to compile; the limit is 40 MiB");
}
#endif

TEST_F(GrammarCompilerTest, RefusesWhatOverflowsTheStack) {
  Start();
  ExpectRefused({Kind::kRegex, std::string(1 << 20, '(') + "a" + std::string(1 << 20, ')')},
                "crashes");
}

TEST_F(GrammarCompilerTest, KeepsOneProcessThroughRefusalsAndTheJobsSignals) {
  GrammarCompiler& compiler = Start();
  // On a thread that ends, as the process must outlive that.
  std::jthread([&] { EXPECT_OK(compiler.Compile(kEasy)); }).join();
  const std::vector<pid_t> children = OurChildren();
  ASSERT_EQ(children.size(), 1);
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) ASSERT_EQ(kill(children[0], number), 0);
  ExpectRefused({Kind::kRegex, "("}, "not closed");
  EXPECT_EQ(OurChildren(), children);
}

TEST_F(GrammarCompilerTest, ReplacesAProcessThatIsKilled) {
  GrammarCompiler& compiler = Start();
  ASSERT_OK(compiler.Compile(kEasy));
  ASSERT_EQ(kill(OurChildren().at(0), SIGKILL), 0);
  EXPECT_OK(compiler.Compile(kEasy));
  EXPECT_EQ(OurChildren().size(), 1);
}

TEST_F(GrammarCompilerTest, ASlowCallHoldsUpNoOtherAndCanBeAborted) {
  GrammarCompiler& compiler = Start();
  ASSERT_OK(compiler.Compile(kEasy));
  ASSERT_EQ(kill(OurChildren().at(0), SIGSTOP), 0);
  // Whichever comes first gets the stopped process.
  std::latch one_is_done(1);
  std::atomic<int> compiled = 0;
  std::atomic<int> cancelled = 0;
  const auto call = [&] {
    const absl::Status status = compiler.Compile(kEasy).status();
    compiled += status.ok();
    cancelled += absl::IsCancelled(status);
    if (status.ok()) one_is_done.count_down();
  };
  {
    const std::jthread first(call);
    const std::jthread second(call);
    one_is_done.wait();
    compiler.Abort();
  }
  EXPECT_EQ(compiled, 1);
  EXPECT_EQ(cancelled, 1);
  EXPECT_TRUE(absl::IsCancelled(compiler.Compile(kEasy).status()));
}

}  // namespace
}  // namespace chorus
