// Decides which replica runs which task. It has no sockets and no clock.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace chorus::coordinator {

// A task is identified by its place in the output. It is queued for one replica, and sent when that
// has credit: room in its seats or its window of waiting tasks. Each result frees one credit.
class Dispatcher {
 public:
  struct Assignment {
    int replica = 0;
    std::vector<int64_t> places;
    int32_t recall = 0;
  };

  // `seats` is how many tasks each replica can run at once. The same number may wait on the
  // replica, or `window_rows` if that is more.
  explicit Dispatcher(std::span<const int32_t> seats, int32_t window_rows = 0);

  int64_t unfinished() const { return std::ssize(tasks_); }
  int64_t total_seats() const { return total_seats_; }
  // How many unfinished tasks to read ahead. Tasks beyond the credit reveal shared prefixes.
  int64_t read_ahead_limit() const { return (replicas_.size() > 1 ? 2 : 1) * total_credit_; }

  // `keys` are the prompt's PrefixKeys.
  void Add(int64_t place, std::vector<uint64_t> keys);
  // False, with nothing changed, if the replica doesn't hold that task.
  bool Finish(int replica, int64_t place);
  // The replica to which the task has been sent. None if it is still queued here, or is finished.
  std::optional<int> HolderOf(int64_t place) const;
  // Forgets a task that no replica holds.
  void Drop(int64_t place);
  // The answer to a recall. Places that the replica doesn't hold are ignored.
  void TakeBack(int replica, std::span<const int64_t> places);
  // Records a report: `waiting` tasks weren't running, after the replica had received `received`.
  void NoteWaiting(int replica, int64_t waiting, int64_t received);

  // What to send now.
  std::vector<Assignment> Plan();

 private:
  static constexpr int kNobody = -1;

  struct Replica {
    int64_t load() const { return held + std::ssize(queue); }

    int64_t seats = 0;
    int64_t credit = 0;
    std::set<int64_t> queue;
    int64_t held = 0;
    int64_t waiting = 0;
    int64_t sent = 0;
    int recalled_for = kNobody;  // the replica that gets the tasks recalled from this one
    bool awaits_recall = false;
  };

  struct Task {
    std::vector<uint64_t> keys;
    int holder = kNobody;
  };

  struct Prefix {
    int64_t tasks = 0;  // unfinished tasks with this prefix
    int home = kNobody;
  };

  void Forget(int64_t place);
  int Choose(const Task& task) const;
  bool Overloaded(const Replica& replica) const;
  void Queue(int64_t place, int replica);
  void Send(int index, std::vector<Assignment>& plan);
  bool Steal(int thief);
  bool Recall(int idle, std::vector<Assignment>& plan);

  std::vector<Replica> replicas_;
  int64_t total_seats_ = 0;
  int64_t total_credit_ = 0;
  absl::flat_hash_map<int64_t, Task> tasks_;
  absl::flat_hash_map<uint64_t, Prefix> prefixes_;
  std::vector<int64_t> added_;  // since the last call of Plan
};

}  // namespace chorus::coordinator
