#include "coordinator/dispatcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <string>

#include "coordinator/prefix_keys.h"

namespace chorus::coordinator {
namespace {

using ::testing::Each;

struct Job {
  std::string prompt;
  int steps = 1;
};

struct Machine {
  int32_t seats = 4;
  int ticks_per_step = 1;
};

// Replicas that run in ticks, and get each assignment `delay` ticks after it was made.
class Simulation {
 public:
  Simulation(const std::vector<Job>& jobs, const std::vector<Machine>& machines, int delay = 0)
      : ran_on(jobs.size(), -1), jobs_(jobs), dispatcher_(Seats(machines)) {
    for (const Machine& machine : machines) replicas_.push_back({machine});
    for (size_t added = 0; added < jobs.size() || dispatcher_.unfinished() > 0; ++ticks) {
      for (; added < jobs.size() && dispatcher_.unfinished() < dispatcher_.read_ahead_limit();
           ++added) {
        dispatcher_.Add(added, PrefixKeys(jobs[added].prompt));
      }
      for (const auto& assignment : dispatcher_.Plan()) post_.emplace(ticks + delay, assignment);
      for (; !post_.empty() && post_.begin()->first == ticks; post_.erase(post_.begin())) {
        Obey(post_.begin()->second);
      }
      for (int index = 0; index < std::ssize(replicas_); ++index) Step(index);
      if (ticks > 1'000'000) {
        ADD_FAILURE() << "the job never ends";
        break;
      }
    }
  }

  int64_t RanOn(int replica) const { return std::ranges::count(ran_on, replica); }

  std::vector<int> ran_on;
  int ticks = 0;
  int recalled = 0;

 private:
  struct Replica {
    Machine machine;
    std::deque<int64_t> waiting;
    std::map<int64_t, int> steps_left;
    int64_t received = 0;
  };

  static std::vector<int32_t> Seats(const std::vector<Machine>& machines) {
    std::vector<int32_t> seats(machines.size());
    std::ranges::transform(machines, seats.begin(), &Machine::seats);
    return seats;
  }

  void Obey(const Dispatcher::Assignment& assignment) {
    Replica& replica = replicas_[assignment.replica];
    for (const int64_t place : assignment.places) replica.waiting.push_back(place);
    replica.received += std::ssize(assignment.places);
    EXPECT_LE(replica.waiting.size() + replica.steps_left.size(), 2 * replica.machine.seats);
    if (assignment.recall == 0) return;
    std::vector<int64_t> returned;
    for (; std::ssize(returned) < assignment.recall && !replica.waiting.empty(); ++recalled) {
      returned.push_back(replica.waiting.back());
      replica.waiting.pop_back();
    }
    dispatcher_.TakeBack(assignment.replica, returned);
  }

  void Step(int index) {
    Replica& replica = replicas_[index];
    while (!replica.waiting.empty() && std::ssize(replica.steps_left) < replica.machine.seats) {
      const int64_t place = replica.waiting.front();
      replica.waiting.pop_front();
      EXPECT_EQ(std::exchange(ran_on[place], index), -1) << place << " ran twice";
      replica.steps_left[place] = jobs_[place].steps;
    }
    if (ticks % replica.machine.ticks_per_step == 0) {
      for (auto& [place, left] : replica.steps_left) {
        if (--left > 0) continue;
        EXPECT_TRUE(dispatcher_.Finish(index, place));
      }
      std::erase_if(replica.steps_left, [](const auto& entry) { return entry.second == 0; });
    }
    dispatcher_.NoteWaiting(index, std::ssize(replica.waiting), replica.received);
  }

  const std::vector<Job>& jobs_;
  Dispatcher dispatcher_;
  std::vector<Replica> replicas_;
  std::multimap<int, Dispatcher::Assignment> post_;
};

std::string Text(int name, size_t length) { return std::to_string(name).append(length, '.'); }

TEST(DispatcherTest, EveryTaskRunsOnceWithinTheCredit) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int most) { return static_cast<int>(1 + random() % most); };
    std::vector<Machine> machines(upto(9));
    for (Machine& machine : machines) machine = {upto(8), upto(4)};
    std::vector<Job> jobs(upto(400));
    const std::string system = Text(0, seed % 2 * 300);
    for (Job& job : jobs) job = {system + Text(upto(20), upto(600)), upto(upto(10) == 1 ? 200 : 8)};
    EXPECT_THAT(Simulation(jobs, machines, seed % 4).ran_on, Each(testing::Ge(0)));
  }
}

TEST(DispatcherTest, AReplicaTakesRowsInProportionToItsSpeed) {
  const std::vector<Job> jobs(4000, {"", 5});
  EXPECT_NEAR(Simulation(jobs, {{4, 1}, {4, 3}}).RanOn(0), 3000, 30);
}

TEST(DispatcherTest, ASmallJobIsSpreadEvenIfAllPromptsAreAlike) {
  const std::vector<Job> jobs(12, {Text(0, 5000), 5});
  const Simulation run(jobs, std::vector<Machine>(3, {64}));
  for (int replica = 0; replica < 3; ++replica) EXPECT_EQ(run.RanOn(replica), 4);
}

TEST(DispatcherTest, QuestionsOnADocumentStayTogetherBehindASystemPrompt) {
  constexpr int kDocuments = 12;
  for (const bool interleaved : {false, true}) {
    std::vector<Job> jobs;
    const auto document = [&](int i) { return interleaved ? i % kDocuments : i / 8; };
    jobs.reserve(size_t{8} * kDocuments);
    for (int i = 0; i < 8 * kDocuments; ++i) {
      jobs.push_back({Text(0, 2000) + Text(document(i), 1000) + Text(i, 300), 5});
    }
    const Simulation run(jobs, std::vector<Machine>(3, {16}));
    std::map<int, int> home;
    for (int i = 0; i < std::ssize(jobs); ++i) {
      EXPECT_EQ(home.emplace(document(i), run.ran_on[i]).first->second, run.ran_on[i]) << i;
    }
    for (int replica = 0; replica < 3; ++replica) EXPECT_EQ(run.RanOn(replica), 32);
  }
}

TEST(DispatcherTest, GroupsMostlyStayTogetherInALongJob) {
  std::mt19937 random(1);
  std::vector<Job> jobs(8000);
  for (int i = 0; i < std::ssize(jobs); ++i) {
    jobs[i] = {Text(0, 500) + Text(i / 8, 500), static_cast<int>(1 + random() % 30)};
  }
  const Simulation run(jobs, std::vector<Machine>(4, {8}), /*delay=*/1);
  int moves = 0;
  for (size_t i = 0; i < jobs.size(); ++i) moves += i % 8 > 0 && run.ran_on[i] != run.ran_on[i - 1];
  EXPECT_LT(moves, 50);  // of 1,000 groups
}

TEST(DispatcherTest, RowsThatWaitBehindSlowOnesMoveToAnIdleReplica) {
  // Taken in turn, all the slow rows go to replica 0, which would need 200 ticks.
  std::vector<Job> jobs(16);
  for (size_t i = 0; i < jobs.size(); i += 2) jobs[i].steps = 100;
  const Simulation run(jobs, {{4}, {4}});
  EXPECT_EQ(run.recalled, 4);
  EXPECT_LT(run.ticks, 110);
}

TEST(DispatcherTest, IgnoresWhatAReplicaDoesNotHold) {
  Dispatcher dispatcher(std::vector<int32_t>{1, 1});
  dispatcher.Add(0, {});
  EXPECT_FALSE(dispatcher.Finish(0, 0));
  ASSERT_EQ(dispatcher.Plan().at(0).replica, 0);
  dispatcher.TakeBack(0, std::vector<int64_t>{0});
  EXPECT_FALSE(dispatcher.Finish(1, 0));
  EXPECT_FALSE(dispatcher.Finish(0, 7));
  EXPECT_TRUE(dispatcher.Finish(0, 0));
  EXPECT_FALSE(dispatcher.Finish(0, 0));
}

}  // namespace
}  // namespace chorus::coordinator
