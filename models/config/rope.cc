#include "models/config/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "util/json.h"

namespace chorus {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Dynamic rope keeps frequencies for each length past the usual one; this bounds their memory.
constexpr int kMostDynamicLengths = 1 << 18;

void AppendFrequencies(double theta, int rotated, std::vector<float>& frequencies) {
  for (int i = 0; i < rotated / 2; ++i) {
    // Rounded where transformers rounds: far positions magnify the last bit.
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(rotated);
    frequencies.push_back(1 / static_cast<float>(std::pow(theta, double{exponent})));
  }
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

}  // namespace

Rope ReadRope(ConfigReader& config, int head_dim, int max_positions, const RopeDefaults& defaults) {
  const Json none = Json::object();
  const Json& object = config.Has("rope_parameters") ? *config.Find("rope_parameters") : none;
  ConfigReader settings(object, "rope setting ");
  if (head_dim % 2 != 0) config.Refuse("head_dim", "rotary embeddings need an even head size");

  Rope rope;
  const double theta = settings.Positive("rope_theta", defaults.theta);
  const int rotated = ReadRotatedSize(settings, head_dim, defaults.partial_factor);
  AppendFrequencies(theta, rotated, rope.frequencies);

  constexpr const char* kOriginal = "original_max_position_embeddings";
  const int original_context = config.Count(kOriginal, settings.Count(kOriginal, max_positions));
  const std::string type = settings.Text("rope_type", "default");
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
  } else if (type != "default") {
    settings.Refuse("rope_type", "chorus implements default, linear, dynamic, llama3 and yarn");
  }

  // All that transformers reads has been read. It ignores the rest, such as YaRN's attn_factor.
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) settings.Refuse(key, "chorus has one kind of rope for all layers");
    if (!settings.WasRead(key)) rope.ignored_keys.insert(key);
  }
  config.Merge(settings.status());
  return rope;
}

std::vector<float> FrequenciesByLength(const Rope& rope) {
  std::vector<float> rows = rope.frequencies;
  if (rope.usual_length == 0) return rows;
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
