#include "batch/journal/identity.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "util/digest.h"
#include "util/status.h"

namespace chorus::journal {
namespace {

constexpr int kIdentityVersion = 2;

// An identity without a version is from release 0.1.0, which had other defaults. This writes those
// defaults into the fingerprint, so that the resumed job keeps them.
void UpgradeFingerprint(JobIdentity& identity) {
  Json& settings = identity.fingerprint["settings"];
  settings.erase("max_samples");
  // That release gave OpenAI completion requests a BOS token whatever the flag said.
  if (identity.kind() == wire::kOpenAi && settings["add_special_tokens"] == false)
    settings.erase("add_special_tokens");
  if (!IsScoring(identity.kind())) settings["sampling_column"] = "sampling";
  settings["as_first_release"] = true;
}

Json MemberOrNull(const Json& object, const std::string& key) {
  const Json* member = FindMember(object, key);
  return member != nullptr ? *member : Json();
}

std::vector<std::string> ChangedKeys(const Json& earlier, const Json& now) {
  std::vector<std::string> keys;
  for (const Json* object : {&now, &earlier}) {
    if (!object->is_object()) continue;
    for (const auto& [key, value] : object->items()) {
      if (MemberOrNull(earlier, key) != MemberOrNull(now, key) &&
          std::ranges::count(keys, key) == 0) {
        keys.push_back(key);
      }
    }
  }
  return keys;
}

// A fingerprint leaves out a switch that is off.
std::string Shown(const Json& value, const Json& other) {
  if (!value.is_null()) return PreviewJson(value);
  return other == true ? "false" : "not set";
}

// A setting that changed in both plain_sampling and chat_sampling is reported once.
void AddChangedSettings(const Json& earlier, const Json& now, std::vector<std::string>& phrases) {
  for (const std::string& key : ChangedKeys(earlier, now)) {
    const Json before = MemberOrNull(earlier, key);
    const Json after = MemberOrNull(now, key);
    if (key.ends_with("_sampling")) {
      AddChangedSettings(before, after, phrases);
      continue;
    }
    const std::string start = absl::StrCat("--", absl::StrReplaceAll(key, {{"_", "-"}}), " ");
    if (std::ranges::none_of(phrases,
                             [&](const std::string& said) { return said.starts_with(start); })) {
      const std::string was = Shown(before, after);
      const std::string is = Shown(after, before);
      // Long values are shortened, which may hide where they differ.
      phrases.push_back(was == is ? start + "has changed"
                                  : absl::StrCat(start, "was ", was, " and is now ", is));
    }
  }
}

}  // namespace

TaskKind JobIdentity::kind() const {
  const Json& settings = fingerprint["settings"];
  for (const TaskKind kind : {wire::kScore, wire::kLookahead, wire::kDecide}) {
    if (MemberOrNull(settings, "command") == CommandOf(kind)) return kind;
  }
  return FindMember(settings, "openai_batch") != nullptr ? wire::kOpenAi : wire::kGenerate;
}

Json ToJson(const JobIdentity& identity) {
  const Pins& pins = identity.pins;
  return {{"version", kIdentityVersion},
          {"fingerprint", identity.fingerprint},
          {"input_rows", identity.input.rows},
          {"input_digest", HexDigest(identity.input.digest)},
          {"output_rows", identity.output_rows},
          {"pins",
           {{"model", pins.model},
            {"revision", pins.revision},
            {"commit", pins.commit},
            {"megatron_save", pins.megatron_save},
            {"tokenizer", pins.tokenizer},
            {"tokenizer_commit", pins.tokenizer_commit},
            {"template_time", pins.template_time},
            {"input", pins.input},
            {"dataset", pins.dataset},
            {"dataset_commit", pins.dataset_commit}}},
          {"weights_stamp", identity.weights_stamp}};
}

absl::StatusOr<JobIdentity> IdentityFromJson(const Json& json) {
  try {
    const Json& pins = json.at("pins");
    JobIdentity identity{.fingerprint = json.at("fingerprint"),
                         .input = {.rows = json.at("input_rows")},
                         .output_rows = json.at("output_rows"),
                         .pins = {.model = pins.at("model"),
                                  .revision = pins.at("revision"),
                                  .commit = pins.at("commit"),
                                  .megatron_save = pins.at("megatron_save"),
                                  .tokenizer = pins.at("tokenizer"),
                                  .tokenizer_commit = pins.at("tokenizer_commit"),
                                  .template_time = pins.at("template_time"),
                                  .input = pins.value("input", ""),
                                  .dataset = pins.value("dataset", ""),
                                  .dataset_commit = pins.value("dataset_commit", "")},
                         .weights_stamp = json.at("weights_stamp")};
    if (identity.fingerprint.at("settings").is_object() &&
        identity.fingerprint.at("weights").is_string() &&
        absl::SimpleHexAtoi(json.at("input_digest").get<std::string>(), &identity.input.digest)) {
      if (!json.contains("version")) UpgradeFingerprint(identity);
      return identity;
    }
  } catch (const Json::exception& error) {
    return Invalid("its description of the job is damaged: ", error.what());
  }
  return Invalid("its description of the job is damaged");
}

std::vector<std::string> Differences(const Json& earlier, const Json& now) {
  const Json command = MemberOrNull(MemberOrNull(earlier, "settings"), "command");
  if (command != MemberOrNull(MemberOrNull(now, "settings"), "command"))
    return {"it was made by chorus " +
            (command.is_string() ? command.get<std::string>() : "generate")};
  std::vector<std::string> phrases;
  for (const std::string& key : ChangedKeys(earlier, now)) {
    if (key == "settings") {
      AddChangedSettings(MemberOrNull(earlier, key), MemberOrNull(now, key), phrases);
      // Skip tokenizer_settings if the tokenizer changed too, or if 0.1.0 didn't record them.
    } else if (key != "tokenizer_settings" ||
               (earlier.contains(key) &&
                earlier.value("tokenizer", Json()) == now.value("tokenizer", Json()))) {
      phrases.push_back(absl::StrCat("the ", absl::StrReplaceAll(key, {{"_", " "}}), " changed"));
    }
  }
  return phrases;
}

}  // namespace chorus::journal
