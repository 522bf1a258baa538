#include <algorithm>
#include <numeric>
#include <random>

#include "batch/journal/carrier.h"
#include "batch/journal/reader.h"
#include "batch/journal/task_source.h"
#include "batch/journal/writer.h"
#include "tasks/generate/saved_tokens.h"
#include "tests/support/matchers.h"
#include "util/status.h"

namespace chorus::journal {
namespace {

using ::testing::ElementsAre;

FinishedRow RowAt(int64_t place) { return {{place, place}, {}, absl::StrCat("row ", place, "\n")}; }

class JournalTest : public testing::Test {
 protected:
  void Write(const std::vector<int64_t>& places) {
    const JobIdentity identity{.fingerprint = {{"weights", ""}, {"settings", Json::object()}}};
    const std::unique_ptr<Writer> writer = *Writer::Draft(path, identity);
    for (const int64_t place : places) writer->Append(RowAt(place));
    ASSERT_OK(writer->Commit());
  }

  // None if the journal is refused.
  std::optional<std::vector<int64_t>> Read() const {
    const absl::StatusOr<Reader> reader = Reader::Open(path);
    if (!reader.ok()) return std::nullopt;
    std::vector<int64_t> places;
    EXPECT_OK(reader->VisitRows([&](const FinishedRow& row) {
      EXPECT_EQ(row.text, RowAt(row.key.place).text);
      places.push_back(row.key.place);
      return absl::OkStatus();
    }));
    EXPECT_EQ(reader->contents().totals.rows, std::ssize(places));
    return places;
  }

  std::optional<std::vector<int64_t>> Read(const std::string& bytes) const {
    std::filesystem::remove(path);
    std::ofstream(path) << bytes;
    return Read();
  }

  ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "journal";
};

TEST_F(JournalTest, RowsComeInOrderOnceHoweverTheyFinished) {
  std::vector<int64_t> sorted(100'000);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::vector<int64_t> places = sorted;
  std::mt19937 random(0);
  std::shuffle(places.begin() + 20'000, places.begin() + 70'000, random);
  std::ranges::rotate(places, places.begin() + 1);
  places.push_back(5);
  Write(places);
  EXPECT_EQ(Read(), sorted);
}

TEST_F(JournalTest, DamageToAnyByteCostsOnlyItsRow) {
  Write({});
  const size_t start = std::filesystem::file_size(path);
  Write({1, 2, 3, 4, 5});
  std::ifstream file(path);
  const std::string whole(std::istreambuf_iterator<char>(file), {});
  const size_t row_bytes = (whole.size() - start) / 5;
  std::mt19937 random(0);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 + random() % 255));
    std::optional<std::vector<int64_t>> before;
    std::optional<std::vector<int64_t>> others;
    if (at >= start) {
      const auto hit = static_cast<int64_t>((at - start) / row_bytes);
      others = {1, 2, 3, 4, 5};
      before.emplace(others->begin(), others->begin() + hit);
      others->erase(others->begin() + hit);
    }
    ASSERT_EQ(Read(whole.substr(0, at)), before) << at;
    ASSERT_EQ(Read(flipped), others) << at;
    ASSERT_EQ(Read(std::string(whole).erase(at, 1)).has_value(), others.has_value()) << at;
  }
}

TEST(Records, ARowWithALaterReleasesCountersKeepsOurs) {
  proto::Record later;
  later.mutable_row()->set_prompt_tokens(3);
  later.mutable_row()->set_generated_tokens(5);
  for (int counter = 0; counter < 100; ++counter) later.mutable_row()->add_more_usage(7);
  const auto row = std::get<FinishedRow>(Decode(later.SerializeAsString()).value());
  EXPECT_EQ(row.counts.usage.prompt_tokens, 3);
  EXPECT_EQ(row.counts.usage.generated_tokens, 5);
}

TEST(Records, EveryCounterIsStored) {
  FinishedRow row;
  Tally tally;
  int64_t next = 0;
  for (const auto& counter : Usage::counters()) row.counts.usage.*counter.member = ++next;
  for (const auto& counter : WorkCounts::counters()) tally.counts.*counter.member = ++next;
  const Usage usage = std::get<FinishedRow>(Decode(Encode(row)).value()).counts.usage;
  for (const auto& [name, member] : Usage::counters())
    EXPECT_EQ(usage.*member, row.counts.usage.*member) << name;
  EXPECT_EQ(std::get<Tally>(Decode(Encode(tally)).value()).counts, tally.counts);
}

TEST(Contents, ProgressJoinsOnlyWhereItLeftOff) {
  Contents contents;
  contents.Add(RowProgress{{7}, 0, 2, "ab"});
  contents.Add(RowProgress{{7}, 4, 6, "ef"});
  contents.Add(RowProgress{{7}, 2, 3, "c"});
  contents.Add(RowProgress{{8}, 1, 2, "x"});
  ASSERT_EQ(contents.partial.size(), 1);
  EXPECT_EQ(contents.partial[7].bytes, "abc");
  contents.Add(RowProgress{{7}, 0, 1, "z"});
  EXPECT_EQ(contents.partial[7].bytes, "z");
  contents.Add(RowAt(7));
  EXPECT_TRUE(contents.partial.empty());
}

TEST(Generation, StretchesJoinAndDamageGivesNothingOrWholeLists) {
  const std::vector<TokenId> prompt = {8, 9};
  Completion so_far{.tokens = {1}, .scores = {{-1}, {{{1, -1}, {5, -2}}}}, .prompt_scores = {{-7}}};
  std::string bytes = PackGeneration(so_far, 0, prompt, /*keep_prompt_ids=*/true);
  so_far = {.tokens = {1, 2}, .scores = {{-1, -3}, {{}, {{6, -4}}}}, .seconds = 2};
  bytes += PackGeneration(so_far, 1, prompt, /*keep_prompt_ids=*/true);
  const SavedGeneration saved = UnpackGeneration(bytes).value_or(SavedGeneration());
  EXPECT_TRUE(saved.Follows(prompt));
  EXPECT_FALSE(saved.Follows(so_far.tokens));
  EXPECT_EQ(saved.prompt_ids, prompt);
  EXPECT_THAT(saved.completion.tokens, ElementsAre(1, 2));
  EXPECT_THAT(saved.completion.prompt_scores.logprobs, ElementsAre(-7));
  using testing::FieldsAre;
  EXPECT_THAT(
      saved.completion.scores.alternatives,
      ElementsAre(ElementsAre(FieldsAre(1, -1), FieldsAre(5, -2)), ElementsAre(FieldsAre(6, -4))));

  std::mt19937 random(0);
  int refused = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string damaged = bytes;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    refused += UnpackGeneration(damaged) ? 0 : 1;
  }
  EXPECT_GT(refused, 500);
}

TEST(TaskSource, GivesExactlyTheUnfinishedSamples) {
  const ScratchFolder folder;
  const InputOptions input{.path = folder.path() / "in.jsonl"};
  std::mt19937 random(0);
  std::vector<RowKey> all;
  std::ofstream file(input.path);
  for (int64_t index = 0; index < 1500; ++index) {  // past the reader's preview
    const int samples = static_cast<int>(1 + random() % 3);
    file << R"({"sampling": {"n": )" << samples << "}}\n";
    for (int sample = 0; sample < samples; ++sample)
      all.push_back({std::ssize(all), index, sample});
  }
  file.close();

  for (const unsigned percent_finished : {0, 50, 95, 100}) {
    Contents done;
    std::vector<RowKey> shuffled = all;
    std::ranges::shuffle(shuffled, random);
    std::vector<int64_t> unfinished;
    for (const RowKey& key : shuffled) {
      if (random() % 100 < percent_finished) {
        done.Add(FinishedRow{key});
      } else {
        unfinished.push_back(key.place);
      }
    }
    std::ranges::sort(unfinished);

    Console console;
    RowReader reader = *RowReader::Open(input, console);
    const SamplingSettings flags;
    TaskSource tasks(reader, flags, done, 0);
    std::vector<int64_t> given;
    while (const std::optional<PendingTask> task = *tasks.Next(std::chrono::seconds(1))) {
      ASSERT_EQ(task->row->index, all.at(task->key.place).index);
      ASSERT_EQ(task->key.sample, all.at(task->key.place).sample);
      ASSERT_TRUE(task->row->columns.contains("sampling"));
      given.push_back(task->key.place);
    }
    EXPECT_EQ(given, unfinished);
    EXPECT_TRUE(tasks.done());
    EXPECT_EQ(tasks.places(), std::ssize(all));
    EXPECT_EQ(tasks.read().rows, 1500);
  }
}

TEST(Carrier, KeepsExactlyTheResultsWhoseRowsAreUnchanged) {
  const ScratchFolder folder;
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const auto row = [](unsigned text, unsigned samples) {
      return absl::StrCat(R"({"prompt": ")", text, R"(", "sampling": {"n": )", samples, "}");
    };
    std::string input;
    std::vector<FinishedRow> earlier;
    std::vector<std::pair<int64_t, std::string>> expected;  // by their new places
    int64_t changed = 0;
    for (int64_t index = 0, place = 0; index < 100; ++index) {
      const unsigned text = random() % 3;
      const unsigned samples = 1 + random() % 3;
      const unsigned new_text = random() % 5 == 0 ? random() % 3 : text;
      const unsigned new_samples = random() % 5 == 0 ? 1 + random() % 3 : samples;
      absl::StrAppend(&input, row(new_text, new_samples), "}\n");
      for (int sample = 0; sample < static_cast<int>(samples); ++sample) {
        if (random() % 4 == 0) continue;
        const std::string result =
            absl::StrCat(row(text, samples), ",\"r\":", earlier.size(), "}\n");
        earlier.push_back({{.index = index, .sample = sample}, {FinishReason::kEos}, result});
        if (text == new_text && samples == new_samples) {
          expected.emplace_back(place + sample, result);
        } else {
          ++changed;
        }
      }
      place += new_samples;
    }

    Console console;
    RowReader reader = *RowReader::Open({.path = folder.Write("in.jsonl", input)}, console);
    const SamplingSettings flags;
    const Contents nothing;
    std::vector<std::pair<int64_t, std::string>> kept;
    int64_t dropped = 0;
    Carrier carrier(
        reader, flags, {.own_columns = {"r"}}, nothing.partial,
        [&](Record record) {
          kept.emplace_back(std::get<FinishedRow>(record).key.place,
                            std::get<FinishedRow>(record).text);
        },
        [&](std::string_view) {
          ++dropped;
          return absl::OkStatus();
        });
    for (const FinishedRow& result : earlier) ASSERT_OK(carrier.Take(result));
    EXPECT_EQ(carrier.Finish()->changed, changed);
    EXPECT_EQ(dropped, changed);
    ASSERT_EQ(kept, expected);
  }
}

}  // namespace
}  // namespace chorus::journal
