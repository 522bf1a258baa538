#include "coordinator/dispatcher.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace chorus::coordinator {
namespace {

// A prefix shared by more than this multiple of a replica's fair share of the tasks, such as a
// system prompt, is spread over all replicas.
constexpr double kLargestGroup = 1.5;
// How far above its fair share a replica may go to keep a prefix's tasks together. This tighter
// limit applies while the share fits in the seats: such tasks start at once and can't move later.
constexpr double kLargestRunningShare = 1.125;

}  // namespace

Dispatcher::Dispatcher(std::span<const int32_t> seats, int32_t window_rows) {
  for (const int32_t count : seats) {
    replicas_.push_back({.seats = count, .credit = count + std::max(count, window_rows)});
    total_credit_ += replicas_.back().credit;
    total_seats_ += count;
  }
}

void Dispatcher::Add(int64_t place, std::vector<uint64_t> keys) {
  for (const uint64_t key : keys) ++prefixes_[key].tasks;
  tasks_[place].keys = std::move(keys);
  added_.push_back(place);
}

bool Dispatcher::Finish(int replica, int64_t place) {
  if (HolderOf(place) != replica) return false;
  Forget(place);
  --replicas_[replica].held;
  return true;
}

std::optional<int> Dispatcher::HolderOf(int64_t place) const {
  const auto task = tasks_.find(place);
  if (task == tasks_.end() || task->second.holder == kNobody) return std::nullopt;
  return task->second.holder;
}

void Dispatcher::Drop(int64_t place) {
  std::erase(added_, place);
  for (Replica& replica : replicas_) replica.queue.erase(place);
  Forget(place);
}

void Dispatcher::Forget(int64_t place) {
  const auto task = tasks_.extract(place);
  for (const uint64_t key : task.mapped().keys) {
    const auto prefix = prefixes_.find(key);
    if (--prefix->second.tasks == 0) prefixes_.erase(prefix);
  }
}

void Dispatcher::TakeBack(int replica, std::span<const int64_t> places) {
  const int recipient = std::exchange(replicas_[replica].recalled_for, kNobody);
  if (recipient == kNobody) return;
  replicas_[recipient].awaits_recall = false;
  for (const int64_t place : places) {
    const auto task = tasks_.find(place);
    if (task == tasks_.end() || task->second.holder != replica) continue;
    task->second.holder = kNobody;
    --replicas_[replica].held;
    Queue(place, recipient);
  }
}

void Dispatcher::NoteWaiting(int replica, int64_t waiting, int64_t received) {
  replicas_[replica].waiting = waiting + replicas_[replica].sent - received;
}

std::vector<Dispatcher::Assignment> Dispatcher::Plan() {
  for (const int64_t place : added_) Queue(place, Choose(tasks_.at(place)));
  added_.clear();

  std::vector<Assignment> plan;
  const int count = static_cast<int>(replicas_.size());
  for (int index = 0; index < count; ++index) Send(index, plan);
  // A replica with a free seat steals tasks queued for another, or else recalls ones already sent.
  bool any_queued = true;
  bool any_waiting = true;
  for (int index = 0; index < count; ++index) {
    const Replica& replica = replicas_[index];
    if (replica.held >= replica.seats) continue;
    any_queued = any_queued && Steal(index);
    if (any_queued) {
      Send(index, plan);
    } else if (any_waiting && replica.waiting == 0 && !replica.awaits_recall) {
      any_waiting = Recall(index, plan);
    }
  }
  return plan;
}

int Dispatcher::Choose(const Task& task) const {
  const double largest_group = kLargestGroup * unfinished() / std::ssize(replicas_);
  for (const uint64_t key : std::views::reverse(task.keys)) {
    const Prefix& prefix = prefixes_.at(key);
    if (prefix.tasks > largest_group) break;
    if (prefix.home == kNobody) continue;
    if (Overloaded(replicas_[prefix.home])) break;
    return prefix.home;
  }
  const auto fullness = [](const Replica& replica) { return 1.0 * replica.load() / replica.seats; };
  return static_cast<int>(std::ranges::min_element(replicas_, {}, fullness) - replicas_.begin());
}

bool Dispatcher::Overloaded(const Replica& replica) const {
  const double share = 1.0 * unfinished() * replica.seats / total_seats_;
  return replica.load() >= share * (share < replica.seats ? kLargestRunningShare : kLargestGroup);
}

void Dispatcher::Queue(int64_t place, int replica) {
  replicas_[replica].queue.insert(place);
  for (const uint64_t key : tasks_.at(place).keys) prefixes_.at(key).home = replica;
}

void Dispatcher::Send(int index, std::vector<Assignment>& plan) {
  Replica& replica = replicas_[index];
  const int64_t count = std::min<int64_t>(std::ssize(replica.queue), replica.credit - replica.held);
  if (count == 0) return;
  plan.push_back({.replica = index});
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = replica.queue.extract(replica.queue.begin()).value();
    tasks_.at(place).holder = index;
    plan.back().places.push_back(place);
  }
  replica.held += count;
  replica.waiting += count;
  replica.sent += count;
}

// Returns false if nothing is queued anywhere.
bool Dispatcher::Steal(int thief) {
  const auto queued = [](const Replica& replica) { return std::ssize(replica.queue); };
  std::set<int64_t>& queue = std::ranges::max_element(replicas_, {}, queued)->queue;
  const int64_t count = std::min<int64_t>((std::ssize(queue) + 1) / 2, replicas_[thief].seats);
  for (int64_t i = 0; i < count; ++i) Queue(queue.extract(std::prev(queue.end())).value(), thief);
  return count > 0;
}

// Returns false if no replica has a task to give back.
bool Dispatcher::Recall(int idle, std::vector<Assignment>& plan) {
  const auto spare = [](const Replica& replica) {
    return replica.recalled_for == kNobody ? replica.waiting : 0;
  };
  const auto donor = std::ranges::max_element(replicas_, {}, spare);
  if (spare(*donor) <= 0) return false;
  // Each move makes the loads more even, so no task goes back and forth for ever.
  Replica& recipient = replicas_[idle];
  const int64_t count = std::min(
      {donor->waiting, (donor->held - recipient.held) / 2, recipient.seats - recipient.held});
  if (count <= 0) return true;
  donor->recalled_for = idle;
  recipient.awaits_recall = true;
  plan.push_back({.replica = static_cast<int>(donor - replicas_.begin()),
                  .recall = static_cast<int32_t>(count)});
  return true;
}

}  // namespace chorus::coordinator
