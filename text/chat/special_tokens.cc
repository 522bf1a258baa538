#include "text/chat/special_tokens.h"

#include <algorithm>
#include <array>

#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr auto kStandardNames = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});

// A token is a string, or an object with the string in "content".
const Json* TokenText(const Json& token) {
  const Json* text = token.is_object() ? FindMember(token, "content") : &token;
  return text != nullptr && text->is_string() ? text : nullptr;
}

absl::Status AddTokens(const Json& config, const std::filesystem::path& path,
                       SpecialTokens& tokens) {
  for (const auto& [name, token] : config.get_ref<const Json::object_t&>()) {
    // Settings such as add_bos_token end in the same way, and are no strings.
    if (!name.ends_with("_token")) continue;
    if (const Json* text = TokenText(token)) {
      tokens[name] = text->get<std::string>();
    } else if (token.is_null()) {
      tokens.erase(name);
    } else if (std::ranges::count(kStandardNames, name) > 0) {
      return Invalid(path.string(), ": ", name, " must be a string or have a \"content\", not ",
                     PreviewJson(token));
    }
  }
  for (const std::string_view group : {"additional_special_tokens", "extra_special_tokens"}) {
    const Json* named = FindMember(config, group);
    if (named == nullptr || !named->is_object()) continue;
    for (const auto& [name, token] : named->get_ref<const Json::object_t&>()) {
      if (const Json* text = TokenText(token)) tokens[name] = text->get<std::string>();
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SpecialTokens> LoadSpecialTokens(const std::filesystem::path& folder) {
  SpecialTokens tokens;
  const std::filesystem::path config_path = folder / "tokenizer_config.json";
  ASSIGN_OR_RETURN(const Json config, ReadOptionalJsonObject(config_path));
  RETURN_IF_ERROR(AddTokens(config, config_path, tokens));
  // transformers reads the map only beside a config of the old kind, and then the map wins.
  if (config.contains("added_tokens_decoder")) return tokens;
  const std::filesystem::path map_path = folder / "special_tokens_map.json";
  ASSIGN_OR_RETURN(const Json map, ReadOptionalJsonObject(map_path));
  RETURN_IF_ERROR(AddTokens(map, map_path, tokens));
  return tokens;
}

}  // namespace chorus
