// Times the coordinator, with the formatting of output rows. A second process plays replicas that
// answer at once, each over a CURVE connection of its own.
//   coordinator_bench [REPLICAS [ROWS [ROWS_PER_REPORT]]]
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <latch>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "coordinator/coordinator.h"
#include "coordinator/link.h"
#include "coordinator/prefix_keys.h"
#include "data/output/result_formatter.h"
#include "util/stopwatch.h"

namespace chorus::coordinator {
namespace {

constexpr int32_t kSeats = 32;
constexpr size_t kSystemBytes = 256;    // shared by all rows
constexpr size_t kDocumentBytes = 256;  // shared by 8 rows
constexpr size_t kResponseBytes = 512;

struct Settings {
  int replicas = 256;
  int rows = 1'000'000;
  int rows_per_report = 4;
};

[[noreturn]] void Die(std::string_view problem) {
  std::fprintf(stderr, "coordinator_bench: %s\n", std::string(problem).c_str());
  std::_Exit(1);
}

template <typename T>
T OrDie(absl::StatusOr<T> value) {
  if (!value.ok()) Die(value.status().message());
  return *std::move(value);
}

LinkOptions MakeLinkOptions(std::function<void(wire::Envelope)> on_message) {
  return {120, std::move(on_message),
          [](int rank, const std::string& how) { Die(absl::StrCat("rank ", rank, " ", how)); },
          [](const absl::Status& status) { Die(status.message()); }};
}

class MadeUpRows final : public RowStore {
 public:
  explicit MadeUpRows(int64_t rows) : rows_(rows) {}

  absl::StatusOr<std::optional<SourceTask>> Read() override {
    if (exhausted()) return std::nullopt;
    if (read_ == 0) stopwatch_ = {};
    InputRow input{{.index = read_}};
    const std::string prompt = absl::StrCat(std::string(kSystemBytes, 's'), read_ / 8,
                                            std::string(kDocumentBytes, 'd'), read_);
    input.text = absl::StrCat(R"({"prompt":")", prompt, R"("})");
    echoes_.push_back(formatter_.Echo(input, wire::kGenerate, /*samples=*/1));

    wire::Row row;
    row.set_index(read_);
    row.set_origin(absl::StrCat("line ", read_ + 1));
    wire::Column& column = *row.add_columns();
    column.set_name("prompt");
    column.set_text(prompt);
    SourceTask source{.row = std::make_shared<const std::string>(row.SerializeAsString()),
                      .bytes = 2 * prompt.size(),
                      .prefix_keys = PrefixKeys(prompt)};
    source.task.set_place(read_++);
    return source;
  }
  bool exhausted() const override { return read_ == rows_; }

  void Write(int, const wire::Result& result) override {
    if (result.place() != written_) Die("a row is out of order");
    const std::string line = formatter_.Format(std::move(echoes_.front()), result);
    echoes_.pop_front();
    if (line.size() < kSystemBytes + kDocumentBytes + kResponseBytes) Die("a row is cut short");
    ++written_;
    if (written_ * 10 / rows_ == (written_ - 1) * 10 / rows_) return;
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::printf("%9ld rows  %7.0f rows/s  peak memory %5.0f MiB\n", written_,
                written_ / stopwatch_.seconds(), usage.ru_maxrss / 1024.0);
  }
  void Save(wire::Progress) override {}
  absl::Status Flush() override { return absl::OkStatus(); }
  void Notice(std::string_view) override {}
  void ShowProgress(int64_t, int64_t, const WorkCounts&) override {}

 private:
  const TaskOptions tasks_;
  const OutputOptions output_;
  const ResultFormatter formatter_{{tasks_, output_, /*tokenizer=*/nullptr}};
  std::deque<RowEcho> echoes_;
  int64_t rows_;
  int64_t read_ = 0;
  int64_t written_ = 0;
  Stopwatch stopwatch_;
};

class InstantReplica {
 public:
  InstantReplica(const Invitation& invitation, int rank, size_t rows_per_report, std::latch& done)
      : rows_per_report_(rows_per_report), done_(done) {
    link_ = OrDie(Connect(invitation, rank, MakeLinkOptions([this](const wire::Envelope& message) {
                            Obey(message.order());
                          })));
    link_->ExpectClose();
    link_->Send(0, Envelop(NewReport()));
  }

 private:
  wire::Report NewReport() const {
    wire::Report report;
    report.set_seats(kSeats);
    report.set_received(received_);
    PackCounters(WorkCounts(), *report.mutable_work());
    return report;
  }

  void Obey(const wire::Order& order) {
    if (order.finish()) return done_.count_down();
    received_ += order.tasks_size();
    wire::Report report = NewReport();
    report.set_answers_recall(order.recall() > 0);
    for (const wire::Task& task : order.tasks()) {
      if (std::cmp_equal(report.results_size(), rows_per_report_))
        link_->Send(0, Envelop(std::exchange(report, NewReport())));
      wire::Result& result = *report.add_results();
      result.set_place(task.place());
      PackCounters(Usage(), *result.mutable_usage());
      result.mutable_generation()->set_answer(std::string(kResponseBytes, 'r'));
    }
    link_->Send(0, Envelop(std::move(report)));
  }

  size_t rows_per_report_;
  std::latch& done_;
  int64_t received_ = 0;
  std::unique_ptr<Link> link_;
};

void PlayReplicas(const Settings& settings, int invitation_pipe) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;  // a link has about ten
  setrlimit(RLIMIT_NOFILE, &files);
  std::string text(1024, ' ');
  text.resize(std::max<ssize_t>(read(invitation_pipe, text.data(), text.size()), 0));
  const Invitation invitation = OrDie(Invitation::Parse(text));
  std::latch done(settings.replicas);
  std::vector<std::unique_ptr<InstantReplica>> replicas;
  replicas.reserve(settings.replicas);
  for (int rank = 0; rank < settings.replicas; ++rank) {
    replicas.push_back(
        std::make_unique<InstantReplica>(invitation, rank, settings.rows_per_report, done));
  }
  done.wait();
}

void Coordinate(const Settings& settings, int invitation_pipe) {
  Mailbox<RankReport> reports;
  Invitation invitation;
  const auto link =
      OrDie(Listen({}, 0, settings.replicas, MakeLinkOptions([&](wire::Envelope message) {
                     reports.Put({message.rank(), std::move(*message.mutable_report())});
                   }),
                   invitation));
  const std::string text = invitation.Serialize();
  if (write(invitation_pipe, text.data(), text.size()) < 0) Die("the replicas did not start");

  MadeUpRows rows(settings.rows);
  Coordinator::Options options{.leads = std::vector<int>(settings.replicas)};
  std::iota(options.leads.begin(), options.leads.end(), 0);
  const Coordinator coordinator(options, rows, reports, [&](int rank, wire::Order order) {
    if (order.finish()) link->ExpectClose();
    link->Send(rank, Envelop(std::move(order)));
  });
  if (const absl::Status status = coordinator.Wait(); !status.ok()) Die(status.message());
  int status = 0;
  if (wait(&status) < 0 || status != 0) Die("the replicas failed");
}

void Run(std::span<char*> arguments) {
  Settings settings;
  const std::array numbers = {&settings.replicas, &settings.rows, &settings.rows_per_report};
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i == numbers.size() || !absl::SimpleAtoi(arguments[i], numbers[i]) || *numbers[i] < 1) {
      Die("usage: coordinator_bench [REPLICAS [ROWS [ROWS_PER_REPORT]]]");
    }
  }
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) Die("cannot start a second process");
  close(ends[child == 0 ? 1 : 0]);
  if (child == 0) return PlayReplicas(settings, ends[0]);
  Coordinate(settings, ends[1]);
}

}  // namespace
}  // namespace chorus::coordinator

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  chorus::coordinator::Run({argv + 1, argv + argc});
}
