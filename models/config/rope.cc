#include "models/config/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "util/json.h"

namespace chorus {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Dynamic rope keeps frequencies for each length past the usual one; this bounds their memory.
constexpr int kMostDynamicLengths = 1 << 18;

// The positions in which a pair turns by one radian.
float Period(double theta, int pair, int rotated) {
  // Rounded where transformers rounds: far positions magnify the last bit.
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rotated);
  return static_cast<float>(std::pow(theta, double{exponent}));
}

void AppendFrequencies(double theta, int rotated, std::vector<float>& frequencies) {
  for (int i = 0; i < rotated / 2; ++i) frequencies.push_back(1 / Period(theta, i, rotated));
}

// Mixes a frequency with the same one slowed down by `factor`; `slowed` runs from 0 to 1.
float Interpolate(float frequency, double factor, double slowed) {
  slowed = std::clamp(slowed, 0.0, 1.0);
  return static_cast<float>(frequency / factor * slowed + frequency * (1 - slowed));
}

// Pairs that turn few times in the original context are slowed, and those that turn often are not.
void ApplyLlama3(ConfigReader& settings, int original_context, Rope& rope) {
  const double factor = rope.settings.factor = settings.Positive("factor");
  const double few = rope.settings.few_turns = settings.Positive("low_freq_factor");
  const double many = rope.settings.many_turns = settings.Positive("high_freq_factor");
  if (many < few) settings.Refuse("high_freq_factor", "it must not be below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = original_context * (frequency / kTurn);
    frequency = Interpolate(frequency, factor, (many - turns) / (many - few));
  }
}

// The same idea, with a ramp that is linear in the pair's index.
void ApplyYarn(ConfigReader& settings, double theta, int original_context, int max_positions,
               Rope& rope) {
  const double factor = settings.Positive("factor", 1.0 * max_positions / original_context);
  rope.settings.factor = factor;
  rope.settings.many_turns = settings.Positive("beta_fast", 32);
  rope.settings.few_turns = settings.Positive("beta_slow", 1);
  rope.settings.truncate = settings.Flag("truncate", true);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(original_context / (times * kTurn)) / std::log(theta);
  };
  double first = pair_that_turns(rope.settings.many_turns);
  double last = pair_that_turns(rope.settings.few_turns);
  if (rope.settings.truncate) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double width = last == first ? 0.001 : last - first;
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] = Interpolate(rope.frequencies[i], factor, (i - first) / width);
  }

  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const auto optional_weight = [&](const char* key) {
    return settings.Has(key) && *settings.Find(key) != 0 ? settings.Positive(key) : 0;
  };
  const double mscale = optional_weight("mscale");
  const double mscale_all = optional_weight("mscale_all_dim");
  const double suggested = mscale > 0 && mscale_all > 0 ? gain(mscale) / gain(mscale_all) : gain(1);
  rope.scale = static_cast<float>(settings.Positive("attention_factor", suggested));
  rope.logit_gain = gain(mscale_all) * gain(mscale_all);
  rope.extended_context = static_cast<int>(std::min(original_context * factor, 0x1p30));
}

void ApplyDynamic(ConfigReader& settings, int max_positions, Rope& rope) {
  const double factor = rope.settings.factor = settings.Positive("factor");
  if (factor < 1) settings.Refuse("factor", "it must not be below 1");
  if (rope.frequencies.size() < 2) settings.Refuse("rope_type", "it needs two rotated pairs");
  rope.usual_length = max_positions;
  rope.extended_context = static_cast<int>(std::clamp<double>(max_positions * factor, max_positions,
                                                              max_positions + kMostDynamicLengths));
}

std::vector<float> DividedByFactors(ConfigReader& settings, const char* key, double theta,
                                    int rotated) {
  const Json* factors = settings.Find(key);
  const auto is_positive = [](const Json& value) { return value.is_number() && value > 0; };
  std::vector<float> frequencies(rotated / 2, 1);
  if (factors == nullptr || !factors->is_array() || factors->size() != frequencies.size() ||
      !std::all_of(factors->begin(), factors->end(), is_positive)) {
    settings.Refuse(key, absl::StrCat("expected a list of ", rotated / 2, " numbers above 0"));
    return frequencies;
  }
  for (int i = 0; i < rotated / 2; ++i)
    frequencies[i] = 1 / ((*factors)[i].get<float>() * Period(theta, i, rotated));
  return frequencies;
}

void ApplyLongRope(ConfigReader& settings, int max_positions, Rope& rope) {
  const auto rotated = static_cast<int>(2 * rope.frequencies.size());
  const int original = rope.usual_length = rope.settings.original_context;
  rope.switches = true;
  rope.frequencies = DividedByFactors(settings, "short_factor", rope.settings.theta, rotated);
  rope.long_frequencies = DividedByFactors(settings, "long_factor", rope.settings.theta, rotated);
  const double factor = rope.settings.factor =
      settings.Positive("factor", 1.0 * max_positions / original);
  const double suggested =
      factor > 1 && original > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1;
  rope.scale = static_cast<float>(settings.Positive("attention_factor", suggested));
}

// The first pairs turn as they would if all did, and the others stand still.
void ApplyProportional(ConfigReader& settings, Rope& rope) {
  const double factor = rope.settings.factor = settings.Positive("factor", 1);
  const double share = settings.Positive("partial_rotary_factor", 1);
  if (share > 1) settings.Refuse("partial_rotary_factor", "it must not be above 1");
  const double turning = std::floor(share * rope.frequencies.size());
  for (size_t i = 0; i < rope.frequencies.size(); ++i)
    rope.frequencies[i] = i < turning ? Interpolate(rope.frequencies[i], factor, 1) : 0;
}

int ReadRotatedSize(ConfigReader& settings, int head_dim, std::optional<double> usual_factor) {
  constexpr const char* kKey = "partial_rotary_factor";
  const double factor = settings.Positive(kKey, usual_factor.value_or(1));
  if (factor == 1) return head_dim;
  if (!usual_factor) settings.Refuse(kKey);
  const int size = factor < 1 ? static_cast<int>(head_dim * factor) : 0;
  if (size == 0 || size % 2 != 0) {
    settings.Refuse(kKey, "it must pick an even number of a head's dimensions");
  }
  return size;
}

Json StatedSettings(ConfigReader& config) {
  return config.Has("rope_parameters") ? *config.Find("rope_parameters") : Json::object();
}

Rope ReadSettings(ConfigReader& config, const Json& stated, int head_dim, int max_positions,
                  const RopeDefaults& defaults) {
  const bool takes_defaults = !defaults.scaling.empty() && !FindMember(stated, "rope_type");
  Json object = takes_defaults ? Json::parse(defaults.scaling) : Json::object();
  object.update(stated);
  ConfigReader settings(object, "rope setting ");
  if (head_dim % 2 != 0) config.Refuse("head_dim", "rotary embeddings need an even head size");

  Rope rope;
  const double theta = settings.Positive("rope_theta", defaults.theta);
  std::string type = settings.Text("rope_type", "default");
  if (defaults.always_longrope && (type == "su" || type == "yarn")) type = "longrope";
  const int rotated = type == "proportional"
                          ? head_dim
                          : ReadRotatedSize(settings, head_dim, defaults.partial_factor);
  AppendFrequencies(theta, rotated, rope.frequencies);

  constexpr const char* kOriginal = "original_max_position_embeddings";
  const int original_context = config.Count(kOriginal, settings.Count(kOriginal, max_positions));
  rope.settings = {.type = type, .theta = theta, .original_context = original_context};
  if (type == "linear") {
    const double factor = rope.settings.factor = settings.Positive("factor");
    for (float& frequency : rope.frequencies) frequency = Interpolate(frequency, factor, 1);
  } else if (type == "llama3") {
    ApplyLlama3(settings, original_context, rope);
  } else if (type == "yarn") {
    ApplyYarn(settings, theta, original_context, max_positions, rope);
  } else if (type == "dynamic") {
    ApplyDynamic(settings, max_positions, rope);
  } else if (type == "longrope") {
    ApplyLongRope(settings, max_positions, rope);
  } else if (type == "proportional") {
    ApplyProportional(settings, rope);
  } else if (type != "default") {
    settings.Refuse(
        "rope_type",
        "chorus implements default, linear, dynamic, llama3, yarn, longrope and proportional");
  }

  // All that transformers reads has been read. It ignores the rest, such as YaRN's attn_factor.
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) settings.Refuse(key, "this family has one kind of rope for all layers");
    if (!settings.WasRead(key)) rope.ignored_keys.insert(key);
  }
  config.Merge(settings.status());
  return rope;
}

}  // namespace

Rope ReadRope(ConfigReader& config, int head_dim, int max_positions, const RopeDefaults& defaults) {
  return ReadSettings(config, StatedSettings(config), head_dim, max_positions, defaults);
}

Rope ReadRopeOfLayers(ConfigReader& config, bool sliding, int head_dim, int max_positions,
                      const RopeDefaults& defaults) {
  Json others = StatedSettings(config);
  const char* kind = sliding ? "sliding_attention" : "full_attention";
  Json stated = others.value(kind, Json());
  if (!stated.is_object()) stated = Json::object();
  others.erase("sliding_attention");
  others.erase("full_attention");
  if (!sliding) stated.update(others);
  Rope rope = ReadSettings(config, stated, head_dim, max_positions, defaults);
  if (sliding && rope.usual_length > 0)
    config.Refuse("rope_parameters", "the rope of sliding layers must not depend on the length");
  return rope;
}

std::vector<float> FrequenciesByLength(const Rope& rope) {
  std::vector<float> rows = rope.frequencies;
  rows.insert(rows.end(), rope.long_frequencies.begin(), rope.long_frequencies.end());
  if (rope.usual_length == 0 || rope.switches) return rows;
  const auto rotated = static_cast<int>(2 * rows.size());
  const auto factor = static_cast<float>(rope.settings.factor);
  for (int length = rope.usual_length + 1; length <= rope.extended_context; ++length) {
    // In fp32, as in transformers.
    const float stretch = factor * length / rope.usual_length - (factor - 1);
    const auto gain = static_cast<float>(std::pow(stretch, rotated / (rotated - 2.0)));
    AppendFrequencies(static_cast<float>(rope.settings.theta) * gain, rotated, rows);
  }
  return rows;
}

}  // namespace chorus
