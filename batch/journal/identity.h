// What makes a job the same job as an earlier one, wherever its files are now.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/input/input_row.h"
#include "tasks/options.h"
#include "util/json.h"

namespace chorus::journal {

// What mutable references, such as a Hub branch, resolved to at the job's first run.
struct Pins {
  std::string model;  // --model and --revision, as they were given
  std::string revision;
  std::string commit;
  std::string megatron_save;  // the name of the iteration's folder
  std::string tokenizer;      // --tokenizer, if it is a Hub id
  std::string tokenizer_commit;
  int64_t template_time = 0;
  std::string input;    // the input's name in error rows
  std::string dataset;  // INPUT as it was given, if it is on the Hub
  std::string dataset_commit;
};

struct JobIdentity {
  // The kind of the job's tasks.
  TaskKind kind() const;
  bool has_bf16_products() const {
    return FindMember(fingerprint["settings"], "bf16_products") != nullptr;
  }

  // Digests of the model's parts by name, and a "settings" object keyed by flag. A missing key
  // equals null, so a setting that a later release adds must be null by default.
  Json fingerprint = Json::object();
  InputMark input;          // no rows if the input is a pipe that hasn't ended
  int64_t output_rows = 0;  // 0 for such a pipe
  Pins pins;
  // From StampWeights. While it is unchanged, the weights need not be hashed again.
  std::string weights_stamp;
};

Json ToJson(const JobIdentity& identity);
absl::StatusOr<JobIdentity> IdentityFromJson(const Json& json);

// Each difference between two fingerprints, as a phrase.
std::vector<std::string> Differences(const Json& earlier, const Json& now);

}  // namespace chorus::journal
