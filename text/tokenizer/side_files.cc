#include "text/tokenizer/side_files.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "util/status.h"

namespace chorus::tokenization {
namespace {

using TokenIds = absl::flat_hash_map<std::string, TokenId>;

Json AddedToken(const std::string& content, bool special) {
  return {{"content", content},   {"special", special}, {"normalized", false},
          {"single_word", false}, {"lstrip", false},    {"rstrip", false}};
}

// A TemplateProcessing that puts the tokens of these names, where there are any, around the text.
Json Template(const std::string& before, const std::string& after, const SpecialTokens& named,
              const TokenIds& ids) {
  Json items = Json::array();
  Json definitions = Json::object();
  const auto add = [&](const std::string& name) {
    if (!named.contains(name)) return;
    items.emplace_back()["SpecialToken"]["id"] = name;
    definitions[name]["ids"].push_back(static_cast<uint64_t>(ids.at(named.at(name))));
  };
  add(before);
  items.emplace_back()["Sequence"]["id"] = "A";
  add(after);
  return {{"type", "TemplateProcessing"}, {"single", items}, {"special_tokens", definitions}};
}

void UseLlamaPipeline(bool add_prefix_space, bool legacy, Json& settings) {
  settings["normalizer"] = nullptr;
  settings["pre_tokenizer"] = {{"type", "Metaspace"},
                               {"replacement", "▁"},
                               {"prepend_scheme", !add_prefix_space ? "never"
                                                  : legacy          ? "always"
                                                                    : "first"},
                               {"split", false}};
  Json steps = Json::array({{{"type", "Replace"}, {"pattern", {{"String", "▁"}}}, {"content", " "}},
                            {{"type", "ByteFallback"}},
                            {{"type", "Fuse"}}});
  if (add_prefix_space)
    steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1U}, {"stop", 0U}});
  settings["decoder"] = {{"type", "Sequence"}, {"decoders", std::move(steps)}};
}

}  // namespace

Json SplitThenBytes(std::string_view pattern, bool add_prefix_space) {
  const Json split = {{"type", "Split"},
                      {"pattern", {{"Regex", pattern}}},
                      {"behavior", "Isolated"},
                      {"invert", false}};
  const Json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", add_prefix_space}, {"use_regex", false}};
  return {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}}},
          {"decoder", {{"type", "ByteLevel"}}}};
}

absl::StatusOr<SideFiles> SideFiles::Read(const std::filesystem::path& folder) {
  SideFiles files;
  files.folder_ = folder;
  ASSIGN_OR_RETURN(files.config_, ReadOptionalJsonObject(folder / "tokenizer_config.json"));
  // transformers reads these two files only if the config has no added_tokens_decoder.
  if (!files.config_.contains("added_tokens_decoder")) {
    ASSIGN_OR_RETURN(files.added_, ReadOptionalJsonObject(folder / "added_tokens.json"));
    ASSIGN_OR_RETURN(files.special_map_,
                     ReadOptionalJsonObject(folder / "special_tokens_map.json"));
  }
  if (files.Flag("split_special_tokens", false)) {
    return Unsupported((folder / "tokenizer_config.json").string(),
                       ": split_special_tokens is not supported");
  }
  ASSIGN_OR_RETURN(files.named_, LoadSpecialTokens(folder));
  return files;
}

bool SideFiles::Flag(std::string_view key, bool fallback) const {
  const Json* value = FindMember(config_, key);
  return value != nullptr && value->is_boolean() ? value->get<bool>() : fallback;
}

std::string SideFiles::TokenizerClass() const {
  const Json* name = FindMember(config_, "tokenizer_class");
  return name != nullptr && name->is_string() ? name->get<std::string>() : "";
}

absl::StatusOr<std::map<TokenId, Json>> SideFiles::ListedTokens() const {
  std::map<TokenId, Json> tokens;
  for (const auto& [content, id] : added_.items()) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxVocabSize) {
      return Invalid((folder_ / "added_tokens.json").string(), ": the id of ", Quoted(content),
                     " must be a whole number below ", kMaxVocabSize);
    }
    tokens[id.get<TokenId>()] = AddedToken(content, /*special=*/false);
  }
  const Json* listed = FindMember(config_, "added_tokens_decoder");
  if (listed == nullptr) return tokens;
  for (const auto& [key, entry] : listed->items()) {
    TokenId id = 0;
    const Json* content = FindMember(entry, "content");
    if (!absl::SimpleAtoi(key, &id) || content == nullptr || !content->is_string()) {
      return Invalid((folder_ / "tokenizer_config.json").string(), ": added_tokens_decoder ",
                     "must map each id to a token with a \"content\", unlike ", Quoted(key));
    }
    Json& token = tokens[id] = AddedToken("", /*special=*/false);
    for (auto& [name, value] : token.get_ref<Json::object_t&>()) {
      if (const Json* given = FindMember(entry, name)) value = *given;
    }
  }
  return tokens;
}

std::vector<std::string> SideFiles::SpecialContents() const {
  // In transformers' order, which determines the ids of new tokens.
  std::vector<std::string> contents;
  for (const char* name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                           "cls_token", "mask_token"}) {
    if (named_.contains(name)) contents.push_back(named_.at(name));
  }
  for (const auto& [name, content] : named_) contents.push_back(content);
  for (const Json* file : {&config_, &special_map_}) {
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      const Json* list = FindMember(*file, key);
      if (list == nullptr) continue;
      for (const Json& token : *list) {
        const Json* content = token.is_object() ? FindMember(token, "content") : &token;
        if (content != nullptr && content->is_string()) contents.push_back(*content);
      }
    }
  }
  return contents;
}

// For Llama models, transformers' LlamaTokenizer takes only the vocabulary from tokenizer.json.
absl::StatusOr<bool> SideFiles::HasLlamaPipeline(const Json& settings) const {
  if (!TokenizerClass().starts_with("LlamaTokenizer") ||
      absl::StrContains(DumpJson(settings.value("pre_tokenizer", Json())), "ByteLevel")) {
    return false;
  }
  ASSIGN_OR_RETURN(const Json model, ReadOptionalJsonObject(folder_ / "config.json"));
  return model.value("model_type", Json("llama")) == "llama";
}

// Some of Mistral's models were published with Llama's pattern in the place of their own. Other
// families' configs may have the switch too, and transformers then ignores it.
absl::Status SideFiles::FixMistralPattern(Json& settings) const {
  if (!Flag("fix_mistral_regex", false)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Json model, ReadOptionalJsonObject(folder_ / "config.json"));
  const Json type = model.value("model_type", Json());
  const Json::json_pointer pattern("/pre_tokenizer/pretokenizers/0/pattern");
  if ((type != "mistral" && type != "mistral3" && type != "ministral") ||
      !settings.contains(pattern))
    return absl::OkStatus();
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  settings[pattern] = {
      {"Regex", absl::StrCat(lead, upper, "*", lower, "+|", lead, upper, "+", lower, "*",
                             R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)")}};
  return absl::OkStatus();
}

absl::Status SideFiles::Amend(TokenizerFile& file) const {
  Json settings = *file.settings;
  ASSIGN_OR_RETURN(const bool is_llama, HasLlamaPipeline(settings));
  if (is_llama) UseLlamaPipeline(Flag("add_prefix_space", true), Flag("legacy", false), settings);

  RETURN_IF_ERROR(FixMistralPattern(settings));
  Json& added = settings["added_tokens"];
  if (!added.is_null() && !added.is_array()) return Invalid("added_tokens must be a list");
  absl::flat_hash_set<std::string> known;
  for (const Json& token : added) {
    const Json* content = FindMember(token, "content");
    if (content != nullptr && content->is_string()) known.insert(*content);
  }
  const std::vector<std::string> special = SpecialContents();
  const absl::flat_hash_set<std::string> is_special(special.begin(), special.end());
  ASSIGN_OR_RETURN(auto listed, ListedTokens());
  for (auto& [id, token] : listed) {
    const std::string content = token["content"];
    const bool is_new = known.insert(content).second;
    if (!added_.empty()) {  // added_tokens.json has no matching options
      if (!is_new) continue;
      token["normalized"] = !is_special.contains(content);
    }
    if (is_new && is_special.contains(content)) token["special"] = true;
    added.push_back(std::move(token));
  }
  for (const std::string& content : special) {
    if (known.insert(content).second) added.push_back(AddedToken(content, /*special=*/true));
  }
  file.settings = std::make_shared<const Json>(std::move(settings));
  return absl::OkStatus();
}

absl::StatusOr<TokenizerFile> SideFiles::Complete(BareTokenizer bare) const {
  TokenIds ids;
  for (size_t i = 0; i < bare.tables.ids.size(); ++i) {
    ids.emplace(bare.tables.tokens[i], bare.tables.ids[i]);
  }
  ASSIGN_OR_RETURN(auto tokens, ListedTokens());
  for (const auto& [id, content] : bare.placeholders)
    tokens.try_emplace(id, AddedToken(content, /*special=*/false));
  for (const auto& [id, token] : tokens) {
    const auto& content = token.at("content").get_ref<const std::string&>();
    const TokenId expected = ids.try_emplace(content, ids.size()).first->second;
    if (id != expected) {
      return Invalid(folder_.string(), ": the added token ", Quoted(content), " has the id ", id,
                     ", and the vocabulary gives it ", expected);
    }
  }

  for (const auto& [name, content] : named_) {
    if (ids.contains(content)) bare.named[name] = content;
  }
  std::erase_if(bare.named, [&](const auto& token) { return !ids.contains(token.second); });
  for (const auto& [name, content] : bare.named) bare.special.push_back(content);
  std::ranges::move(SpecialContents(), std::back_inserter(bare.special));
  for (const std::string& content : bare.special) {
    if (const auto found = ids.find(content); found != ids.end()) {
      tokens.try_emplace(found->second, AddedToken(content, true)).first->second["special"] = true;
    }
  }

  Json added = Json::array();
  for (auto& [id, token] : tokens) added.push_back(std::move(token));
  bare.settings["added_tokens"] = std::move(added);
  bare.settings["model"].update({{"vocab", Json::object()}, {"merges", Json::array()}});
  bare.settings["post_processor"] =
      Template(Flag("add_bos_token", bare.add_bos) ? "bos_token" : "",
               Flag("add_eos_token", false) ? "eos_token" : "", bare.named, ids);
  return TokenizerFile{std::move(bare.tables),
                       std::make_shared<const Json>(std::move(bare.settings)),
                       std::move(bare.named)};
}

}  // namespace chorus::tokenization
