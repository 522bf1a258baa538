#include "coordinator/coordinator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

namespace chorus::coordinator {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;
using ::testing::ElementsAre;

wire::Result ResultAt(int64_t place, const std::string& answer = "") {
  wire::Result result;
  result.set_place(place);
  result.mutable_generation()->set_answer(answer);
  return result;
}

wire::Result FatalAt(int64_t place, const std::string& error) {
  wire::Result result = ResultAt(place);
  result.set_error(error);
  result.set_ends_job(true);
  return result;
}

wire::Report ReportOf(const std::vector<wire::Result>& results) {
  wire::Report report;
  report.set_seats(2);
  report.mutable_results()->Add(results.begin(), results.end());
  return report;
}

class CountingStore final : public RowStore {
 public:
  explicit CountingStore(int64_t tasks, int samples = 1) : tasks_(tasks), samples_(samples) {}

  absl::StatusOr<std::optional<SourceTask>> Read() override {
    if (exhausted()) return std::nullopt;
    if (read_ % samples_ == 0) row_ = std::make_shared<const std::string>();
    SourceTask source{.row = row_};
    source.task.set_place(read_++);
    return source;
  }
  bool exhausted() const override { return read_ == tasks_; }
  void Write(int, const wire::Result& result) override { written.push_back(result.place()); }
  void Save(wire::Progress progress) override { saved.push_back(progress.place()); }
  absl::Status Flush() override { return absl::OkStatus(); }
  void Notice(std::string_view) override {}
  void ShowProgress(int64_t, int64_t, const WorkCounts&) override { ++rounds; }

  std::vector<int64_t> written;
  std::vector<int64_t> saved;
  std::atomic<int> rounds = 0;

 private:
  int64_t tasks_;
  int samples_;
  int64_t read_ = 0;
  std::shared_ptr<const std::string> row_;
};

// One replica, played by the test.
class CoordinatorTest : public testing::Test {
 protected:
  void Start(CountingStore& store, size_t buffer_bytes = 1 << 20, bool journal = false) {
    coordinator.emplace(Coordinator::Options{{0}, buffer_bytes, journal}, store, reports,
                        [this](int, wire::Order order) { orders.Put(std::move(order)); });
    Answer({});
  }

  void Answer(const std::vector<wire::Result>& results, int rank = 0) {
    reports.Put({rank, ReportOf(results)});
  }

  // The tasks that it sends once it has heard all that was said.
  std::vector<wire::Task> Tasks(const CountingStore& store) {
    for (const int rounds = store.rounds; store.rounds < rounds + 2;)
      std::this_thread::sleep_for(1ms);
    std::vector<wire::Task> tasks;
    for (const wire::Order& order : orders.Take()) {
      tasks.insert(tasks.end(), order.tasks().begin(), order.tasks().end());
    }
    return tasks;
  }

  Mailbox<RankReport> reports;
  Mailbox<wire::Order> orders;
  std::optional<Coordinator> coordinator;
};

TEST_F(CoordinatorTest, ASlowRowStopsTheReadingOnceTheBufferIsFull) {
  CountingStore store(65536);
  Start(store, /*buffer_bytes=*/10'000);
  int sent = 0;
  for (std::vector<wire::Task> tasks; !(tasks = Tasks(store)).empty();) {
    ASSERT_LE(sent += tasks.size(), 10 + 4);  // the buffer's results, and the credit
    for (const wire::Task& task : tasks) {
      if (task.place() > 0) Answer({ResultAt(task.place(), std::string(1000, 'x'))});
    }
  }
  Answer({ResultAt(0)});
  EXPECT_EQ(Tasks(store).size(), 4);
  ASSERT_TRUE(coordinator->Stop(60s));
  EXPECT_EQ(store.written.size(), sent);
  EXPECT_TRUE(std::ranges::is_sorted(store.written));
}

TEST_F(CoordinatorTest, TheSamplesOfARowCarryItOnce) {
  CountingStore store(4, /*samples=*/2);
  Start(store);
  std::vector<bool> has_row;
  for (const wire::Task& task : Tasks(store)) has_row.push_back(task.has_row());
  EXPECT_THAT(has_row, ElementsAre(true, false, true, false));
  ASSERT_TRUE(coordinator->Stop(60s));
}

TEST_F(CoordinatorTest, AJournalTakesRowsWhileTheFirstIsStillRunning) {
  CountingStore store(7);
  Start(store, /*buffer_bytes=*/1, /*journal=*/true);
  for (std::vector<wire::Task> tasks; !(tasks = Tasks(store)).empty();) {
    for (const wire::Task& task : tasks) {
      if (task.place() > 0) Answer({ResultAt(task.place(), "text")});
    }
  }
  Answer({ResultAt(0)});
  EXPECT_TRUE(coordinator->Wait().ok());
  EXPECT_THAT(store.written, ElementsAre(1, 2, 3, 4, 5, 6, 0));
}

TEST_F(CoordinatorTest, AnInterruptionWaitsForWhatTheLeadHas) {
  CountingStore store(100);
  Start(store, /*buffer_bytes=*/1 << 20, /*journal=*/true);
  ASSERT_EQ(Tasks(store).size(), 4);
  coordinator->Interrupt();
  while (std::ranges::none_of(
      orders.Take(60s), [](const wire::Order& order) { return order.stop() && order.save(); })) {
  }
  wire::Report last = ReportOf({ResultAt(1)});
  for (const int64_t place : {0, 50}) last.add_progress()->set_place(place);
  last.set_answers_stop(true);
  reports.Put({0, last});
  EXPECT_TRUE(coordinator->Wait().ok());
  EXPECT_TRUE(coordinator->interrupted());
  EXPECT_THAT(store.written, ElementsAre(1));
  EXPECT_THAT(store.saved, ElementsAre(0));
  EXPECT_TRUE(orders.Take().back().finish());
}

TEST_F(CoordinatorTest, TheFirstFatalRowEndsTheJobAfterThoseBeforeIt) {
  CountingStore store(100);
  Start(store);
  ASSERT_EQ(Tasks(store).size(), 4);
  Answer({FatalAt(3, "later"), ResultAt(2)});
  Answer({FatalAt(1, "first"), ResultAt(0)});
  EXPECT_EQ(coordinator->Wait().message(), "first");
  EXPECT_THAT(store.written, ElementsAre(0));
}

TEST_F(CoordinatorTest, AStoppedJobKeepsRowsAfterAGapAndNoStrayOnes) {
  CountingStore store(4);
  Start(store);
  ASSERT_EQ(Tasks(store).size(), 4);
  Answer({ResultAt(3), ResultAt(1), ResultAt(1), ResultAt(9)});
  Answer({ResultAt(2)}, /*rank=*/5);
  ASSERT_TRUE(coordinator->Stop(60s));
  EXPECT_THAT(store.written, ElementsAre(1, 3));
}

}  // namespace
}  // namespace chorus::coordinator
