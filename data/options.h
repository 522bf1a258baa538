// Which rows are read, and how they are written.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/file_names.h"

namespace chorus {

struct InputOptions {
  std::vector<std::string> prompts;
  std::string path;
  std::optional<int64_t> max_rows;
  std::string subset;
  std::string split;
  FileFormat format = FileFormat::kUnknown;  // kUnknown: detect from each file's name and content
  std::string encoding;                      // of text without a byte-order mark; empty is UTF-8

  // These follow from other flags.
  std::vector<std::string> wanted_columns;  // names that identify a CSV's header line
  std::string token;                        // the Hub access token; a secret
  std::string output_path;
  std::string commit;                // of a Hub dataset; a job pins it
  bool may_have_samples = true;      // else each row gives one output row
  bool may_be_openai_batch = false;  // if so, the first rows decide
};

struct OutputOptions {
  std::string path;
  std::string column = "response";
  bool overwrite = false;
  bool timings = false;
  int64_t max_errors = 0;
  bool retry_errors = false;
  std::string push_to_hub;
  std::optional<bool> private_repo;  // unset: a new repository is private
};

}  // namespace chorus
