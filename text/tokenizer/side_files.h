// What tokenizer_config.json, special_tokens_map.json and added_tokens.json add to the tokenizer
// beside them, as AutoTokenizer has it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/tokenizer/tokenizer_file.h"
#include "util/json.h"

namespace chorus::tokenization {

// A vocabulary, and what holds for it unless the side files say otherwise.
struct BareTokenizer {
  BpeTables tables;
  Json settings = Json::object();  // the parts of a tokenizer.json that its kind fixes
  std::vector<std::string> special;
  std::map<TokenId, std::string> placeholders;  // added tokens, for ids that the files leave out
  SpecialTokens named;
  bool add_bos = false;
};

// The settings of a tokenizer that splits text by a pattern, and then works on its bytes.
Json SplitThenBytes(std::string_view pattern, bool add_prefix_space);

class SideFiles {
 public:
  // All of the files are optional.
  static absl::StatusOr<SideFiles> Read(const std::filesystem::path& folder);

  bool Flag(std::string_view key, bool fallback) const;
  // Empty if there is none.
  std::string TokenizerClass() const;

  // Adds the added tokens and the post-processor.
  absl::StatusOr<TokenizerFile> Complete(BareTokenizer bare) const;
  // Adds to a tokenizer.json the tokens that only these files declare.
  absl::Status Amend(TokenizerFile& file) const;

 private:
  absl::StatusOr<std::map<TokenId, Json>> ListedTokens() const;
  // The named special tokens, and then the others.
  std::vector<std::string> SpecialContents() const;
  absl::StatusOr<bool> HasLlamaPipeline(const Json& settings) const;
  absl::Status FixMistralPattern(Json& settings) const;

  std::filesystem::path folder_;
  Json config_;
  Json added_;
  Json special_map_;
  SpecialTokens named_;
};

}  // namespace chorus::tokenization
