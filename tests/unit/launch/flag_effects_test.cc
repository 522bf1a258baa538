// Holds each flag to the effect that it declares.
#include "absl/strings/str_split.h"
#include "batch/settings.h"
#include "launch/options/command_line.h"
#include "launch/options/flag_lookup.h"
#include "launch/options/flags.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

using Words = std::vector<std::string>;

// Of a model with latent attention and sampling defaults, so that every flag has something to
// change.
Json FingerprintOf(const JobOptions& options) {
  SessionSetup setup;
  ModelConfig& config = setup.config;
  config = {.context_length = 100, .end_tokens = {2}};
  config.decoder.vocab_size = 1000;
  config.decoder.layers = {{.blocks = {{LatentConfig()}}}};
  if (options.model.generation_config) config.sampling.repetition_penalty = 1.1;
  setup.device.bf16_products = options.engine.bf16_products.value_or(false);
  setup.device.deterministic = options.engine.deterministic.value_or(false);
  setup.sizes = ChooseSizes(options, {}, config, /*stages=*/1, {.block_size = 16});
  return SettingsFingerprint({options, setup, options.kind});
}

// Ways to give the flag, of which some are valid.
std::vector<Words> Uses(const CLI::Option& flag, const std::string& file) {
  const std::string name = flag.get_name();
  if (IsSwitch(flag)) return {{name}, {OppositeOf(name)}};
  Words values = {"3", "300", "0.5", R"({"3": 1})", R"([{"name": "f"}])", file, "latin1"};
  if (flag.get_type_name().starts_with(kChoiceMark))
    values = absl::StrSplit(flag.get_type_name().substr(1), kChoiceMark);
  std::vector<Words> uses;
  for (const std::string& value : values) uses.push_back({absl::StrCat(name, "=", value)});
  return uses;
}

TEST(FlagEffects, TheFingerprintChangesWithExactlyTheFlagsThatShapeResults) {
  const ScratchFolder folder;
  const std::string file = folder.Write("empty.json", "{}");
  for (const char* command : {"generate", "score", "lookahead", "decide"}) {
    CLI::App app;
    Options declared;
    declared.command = CommandNamed(command);
    Json sampling;
    DeclareFlags(app, declared, sampling);
    // Some flags only count beside another.
    std::vector<Words> bases = {{command}};
    if (command == NameOf(Command::kGenerate)) bases[0].emplace_back("--return-log-probs");
    if (command == NameOf(Command::kScore)) bases.push_back({command, "--logprobs-mode=processed"});

    for (const CLI::Option* flag : app.get_options()) {
      if (flag == app.get_help_ptr()) continue;
      SCOPED_TRACE(absl::StrCat(command, " ", flag->get_name()));
      ASSERT_TRUE(declared.flags.declared.contains(flag->get_name()));
      int valid = 0;
      int changed = 0;
      for (const Words& base : bases) {
        const Json usual = FingerprintOf(*ParseCommandLine(base));
        for (Words words : Uses(*flag, file)) {
          words.insert(words.begin(), base.begin(), base.end());
          const absl::StatusOr<Options> options = ParseCommandLine(words);
          if (!options.ok()) continue;
          ++valid;
          changed += FingerprintOf(*options) != usual ? 1 : 0;
        }
      }
      const Effect effect = declared.flags.declared.at(flag->get_name()).effect;
      EXPECT_GT(valid, 0);
      EXPECT_EQ(changed > 0, effect == Effect::kShapesResults || effect == Effect::kShapesSettings);
    }
  }
}

TEST(FlagEffects, ANewFlagThatShapesResultsNeedsOnlyItsDeclaration) {
  const auto fingerprint = [](Effect effect, Words words) {
    Options options;
    CLI::App app;
    int64_t budget = 0;
    FlagGroup(app, options.flags, "New").Count("--new-budget", effect, budget, 0, 9, "");
    app.parse(words);  // which takes them from the back
    return FingerprintOf(options);
  };
  const Json earlier_release = FingerprintOf(Options());
  EXPECT_EQ(fingerprint(Effect::kShapesResults, {}), earlier_release);
  EXPECT_EQ(fingerprint(Effect::kShapesResults, {"=3", "--new-budget"})["new_budget"], 3);
  EXPECT_EQ(fingerprint(Effect::kMayChange, {"=3", "--new-budget"}), earlier_release);
}

}  // namespace
}  // namespace chorus
