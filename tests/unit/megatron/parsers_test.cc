#include <random>

#include "models/megatron/checkpoint.h"
#include "models/megatron/hf_config.h"
#include "models/megatron/saved_maths.h"
#include "models/model_config.h"
#include "models/torch/pickle.h"
#include "models/torch/torch_archive.h"
#include "tests/support/matchers.h"
#include "util/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::ElementsAre;

std::string Repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

std::string Content(const fs::path& path) {
  const File file = *File::OpenToRead(path);
  return *ReadBytes(file, {0, static_cast<int64_t>(*file.Size())});
}

TEST(Pickle, ReadsNumbersAndText) {
  // Python's pickle.dumps({"a": (1, 300, 2**31), "b": -2, "c": 0.5, "d": -2**40}, 2), less its
  // memo.
  const auto pickle = Pickle::Parse(
      "\x80\x02}(X\x01\0\0\0aK\x01M,\x01\x8a\x05\0\0\0\x80\0\x87X\x01\0\0\0bJ\xfe\xff\xff\xff"
      "X\x01\0\0\0cG?\xe0\0\0\0\0\0\0X\x01\0\0\0d\x8a\x06\0\0\0\0\0\xffu."s);
  ASSERT_OK(pickle);
  const PyValue& root = (*pickle)->root();
  EXPECT_THAT(root.Get("a").Counts(), testing::Optional(ElementsAre(1, 300, int64_t{1} << 31)));
  EXPECT_EQ(root.Get("b").integer, -2);
  EXPECT_EQ(root.Get("c").real, 0.5);
  EXPECT_EQ(root.Get("d").integer, -(int64_t{1} << 40));
  EXPECT_EQ(root.Get("e")[3].Get("f").kind, PyValue::Kind::kNone);
}

TEST(Pickle, RefusesWhatIsMalformed) {
  EXPECT_ERROR(Pickle::Parse("{}"), "not a pickle");
  EXPECT_ERROR(Pickle::Parse("\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\xff."), "truncated");
  EXPECT_ERROR(Pickle::Parse("\x80\x02Nr\xff\xff\xff\x7f."), "memo skips");
  EXPECT_ERROR(Pickle::Parse("\x80\x02h\x01."), "never defined");
  EXPECT_ERROR(Pickle::Parse("\x80\x02N(."), "a value is missing");
  EXPECT_ERROR(Pickle::Parse("\x80\x02NNa."), "cannot hold");
  EXPECT_ERROR(Pickle::Parse("\x80\x02" + Repeated("(", 5'000'000)), "nests over");
}

TEST(Settings, SurviveDepthAndCycles) {
  const auto deep = Pickle::Parse("\x80\x04}\x8c\x01xN" + Repeated("\x85", 300'000) + "s.");
  ASSERT_OK(deep);
  EXPECT_EQ(DumpJson(*SettingsFromArguments((*deep)->root())), R"({"x":[[[[null]]]]})");

  // A list that holds itself a thousand times.
  const auto cycle = Pickle::Parse("\x80\x04}\x8c\x01x]\x94(" + Repeated("h\0"s, 1000) + "es.");
  ASSERT_OK(cycle);
  EXPECT_ERROR(SettingsFromArguments((*cycle)->root()), "over 100,000 values");
  EXPECT_ERROR(SettingsFromRunConfig("model: {x: &a [" + Repeated("*a, ", 1000) + "]}"),
               "over 100,000 values");
  EXPECT_FALSE(SettingsFromRunConfig("model: " + Repeated("[", 5000)).ok());
}

absl::Status ReadEverything(const fs::path& folder) {
  ASSIGN_OR_RETURN(const MegatronSettings settings, ReadMegatronSettings(folder));
  RETURN_IF_ERROR(CheckMegatronSettings(settings));
  ASSIGN_OR_RETURN(Json object, BuildHfConfig(settings, /*tokenizer_size=*/521));
  ASSIGN_OR_RETURN(const ModelConfig config,
                   ParseModelConfig({std::move(object), folder, folder}, Json::object()));
  ASSIGN_OR_RETURN(const auto checkpoint, OpenMegatron(folder, settings, config.decoder));
  for (const std::string& name : checkpoint->Names()) {
    ASSIGN_OR_RETURN(const StoredTensor tensor, checkpoint->Describe(name));
    const int64_t columns = tensor.shape.size() == 2 ? tensor.shape[1] : 1;
    std::vector<std::byte> values(tensor.shape[0] * columns * SizeOf(tensor.dtype));
    RETURN_IF_ERROR(checkpoint->Read(name, {0, tensor.shape[0]}, {0, columns}, values));
  }
  return absl::OkStatus();
}

// Changes bytes near the file's ends, where a rank file has its pickle and its ZIP directory.
void ExpectDamageIsNamed(const char* sample, const std::string& file) {
  constexpr size_t kEndBytes = 24'000;
  const ScratchFolder scratch;
  fs::copy(fs::path(CHORUS_SAMPLES) / sample, scratch.path(), fs::copy_options::recursive);
  ASSERT_OK(ReadEverything(scratch.path()));
  const std::string original = Content(scratch.path() / file);
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 100; ++trial) {
    std::string damaged = original;
    for (int change = 0; change <= trial % 8; ++change) {
      const size_t place = random() % std::min(kEndBytes, damaged.size());
      damaged[trial % 2 ? place : damaged.size() - 1 - place] = static_cast<char>(random());
    }
    scratch.Write(file, damaged);
    const absl::Status status = ReadEverything(scratch.path());
    if (status.ok()) continue;
    ++refused;
    EXPECT_ERROR(status, scratch.path().string());
  }
  EXPECT_GT(refused, 0) << file;
}

TEST(Checkpoint, RandomDamageIsHarmlessOrNamed) {
  for (const char* file : {".metadata", "run_config.yaml", "__0_0.distcp"}) {
    ExpectDamageIsNamed("llama_tp2_pp2/megatron/iter_0000000", file);
  }
  ExpectDamageIsNamed("llama_legacy_tp2_pp2/megatron/iter_0000010",
                      "mp_rank_00_000/model_optim_rng.pt");
}

}  // namespace
}  // namespace chorus
