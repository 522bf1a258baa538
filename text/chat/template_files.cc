#include "text/chat/template_files.h"

#include "text/chat/deepseek_templates.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

absl::StatusOr<TemplateSource> ReadSource(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  return TemplateSource{path.filename(), std::move(text)};
}

absl::StatusOr<TemplateSources> ReadJinjaFiles(const std::filesystem::path& folder) {
  TemplateSources sources;
  const std::filesystem::path additional = folder / "additional_chat_templates";
  for (const auto& path : {folder / "chat_template.jinja", additional / "default.jinja"}) {
    if (!PathExists(path)) continue;
    ASSIGN_OR_RETURN(sources.default_template, ReadSource(path));
  }
  if (PathExists(additional / "tool_use.jinja")) {
    ASSIGN_OR_RETURN(sources.tool_use, ReadSource(additional / "tool_use.jinja"));
  }
  return sources;
}

// "chat_template" is a string, a list of {name, template}, or an object of names and templates.
absl::StatusOr<TemplateSources> ReadConfig(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const Json config, ReadOptionalJsonObject(path));
  TemplateSources sources;
  const Json* entry = FindMember(config, "chat_template");
  if (entry == nullptr) return sources;
  const auto add = [&](const Json* name, const Json* text) -> absl::Status {
    if (name == nullptr || text == nullptr || !name->is_string() || !text->is_string()) {
      return Invalid(path.string(),
                     ": chat_template must be a string or a list of objects with a \"name\" and a "
                     "\"template\"");
    }
    const std::string label = entry->is_string() ? "" : absl::StrCat(" ", PreviewJson(*name));
    TemplateSource source = {absl::StrCat(path.filename().native(), ": chat_template", label),
                             text->get<std::string>()};
    if (*name == "default") {
      sources.default_template = std::move(source);
    } else if (*name == "tool_use") {
      sources.tool_use = std::move(source);
    }
    return absl::OkStatus();
  };
  if (entry->is_array()) {
    for (const Json& item : *entry) {
      RETURN_IF_ERROR(add(FindMember(item, "name"), FindMember(item, "template")));
    }
  } else if (entry->is_object()) {
    for (const auto& [key, text] : entry->get_ref<const Json::object_t&>()) {
      const Json name = key;
      RETURN_IF_ERROR(add(&name, &text));
    }
  } else {
    const Json name = "default";
    RETURN_IF_ERROR(add(&name, entry));
  }
  return sources;
}

}  // namespace

absl::StatusOr<TemplateSources> FindTemplateSources(const std::filesystem::path& folder,
                                                    const std::filesystem::path& override_file) {
  TemplateSources sources;
  if (!override_file.empty()) {
    ASSIGN_OR_RETURN(sources.default_template, ReadSource(override_file));
    return sources;
  }
  ASSIGN_OR_RETURN(sources, ReadJinjaFiles(folder));
  for (const std::string_view file : {"tokenizer_config.json", "chat_template.json"}) {
    if (sources.default_template || sources.tool_use) break;
    ASSIGN_OR_RETURN(sources, ReadConfig(folder / file));
  }
  if (!sources.default_template && !sources.tool_use) {
    ASSIGN_OR_RETURN(sources.default_template, FindDeepSeekTemplate(folder));
  }
  return sources;
}

}  // namespace chorus
