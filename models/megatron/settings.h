// Reads what a Megatron save records of its model: a run_config.yaml, or saved arguments.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

struct PyValue;

struct MegatronSettings {
  std::string source;            // for messages
  bool from_arguments = false;   // Megatron-LM's, some of whose names differ from Bridge's
  Json values = Json::object();  // empty if the save records none
  bool converted = false;        // chorus derived them from the config that is used

  bool DescribesModel() const { return FindMember(values, "num_layers") != nullptr; }
  std::optional<bool> IsZeroCentred() const;  // none if the save does not say
  // The Hub id or folder of the model, or else of the tokenizer, that training used; or empty.
  std::string RecordedModel() const;
  std::string RecordedRevision() const;
};

// `folder` is an iteration's.
absl::StatusOr<MegatronSettings> ReadMegatronSettings(const std::filesystem::path& folder);

// The attributes of an argparse.Namespace. A class, function or object becomes its name.
absl::StatusOr<Json> SettingsFromArguments(const PyValue& arguments);

// What a run_config.yaml says of the model, with no nesting.
absl::StatusOr<Json> SettingsFromRunConfig(const std::string& yaml);

}  // namespace chorus
