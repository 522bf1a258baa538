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

// What names that can move stood for at the job's first start.
struct Pins {
  std::string model;  // --model and --revision, as they were given
  std::string revision;
  std::string commit;
  std::string megatron_save;  // the name of the iteration's folder
  std::string tokenizer;      // --tokenizer, if it is a Hub id
  std::string tokenizer_commit;
  int64_t template_time = 0;
  std::string input;    // its name, as error rows give it
  std::string dataset;  // INPUT as it was given, if it is on the Hub
  std::string dataset_commit;
};

struct JobIdentity {
  // Of the job's tasks.
  TaskKind kind() const;
  bool has_bf16_products() const {
    return FindMember(fingerprint["settings"], "bf16_products") != nullptr;
  }

  // Hashes by the name of what they cover, and "settings" by the names of their flags. A missing
  // key equals null, so a setting that a later release adds must be null by default.
  Json fingerprint = Json::object();
  InputMark input;          // no rows if the input is a pipe that hasn't ended
  int64_t output_rows = 0;  // likewise
  Pins pins;
  // While the weights' files keep this hash of their sizes and times, they need not be read again.
  std::string weights_stamp;
};

Json ToJson(const JobIdentity& identity);
absl::StatusOr<JobIdentity> IdentityFromJson(const Json& json);

// Each difference between two fingerprints, as a phrase.
std::vector<std::string> Differences(const Json& earlier, const Json& now);

}  // namespace chorus::journal
