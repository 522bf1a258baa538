// Declares flags to the parser, each with the check of its value.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <map>
#include <ranges>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "batch/flags.h"
#include "tasks/inline_values.h"
#include "util/json.h"
#include "util/utf8.h"

namespace chorus {

// A flag's choices are stored in its CLI11 type name, each after this mark, for shell completion.
inline constexpr char kChoiceMark = ',';

// Ends the type name of a flag that takes every word up to the next flag.
inline constexpr std::string_view kListMark = "...";

inline Json NumberOrText(const std::string& text) {
  if (uint64_t count = 0; absl::SimpleAtoi(text, &count)) return count;
  if (int64_t negative = 0; absl::SimpleAtoi(text, &negative)) return negative;
  if (double number = 0; absl::SimpleAtod(text, &number)) return number;
  return text;
}

// The flags of one heading of the help. Every value goes to a function as it was typed:
// CLI11's own conversions would read 010 as octal.
class FlagGroup {
 public:
  // Each flag's effect and value are recorded in `flags`.
  FlagGroup(CLI::App& app, JobFlags& flags, std::string heading)
      : app_(app), flags_(flags), heading_(std::move(heading)) {}

  // Stores a flag's value. Returns an error such as "expected ...", or an empty string on success.
  using Take = std::function<std::string(const std::string& value)>;

  void Value(const std::string& names, Effect effect, const std::string& type,
             std::string_view help, Take take) {
    const bool is_list = type.ends_with(kListMark);
    const auto check = [name = FirstName(names), &given = Register(names, effect), effect, is_list,
                        take = std::move(take)](const std::string& guarded) {
      const std::string value = guarded.substr(1);
      if (effect == Effect::kShapesResults) {
        is_list ? given.push_back(NumberOrText(value)) : void(given = NumberOrText(value));
      }
      const std::string problem = take(value);
      if (!problem.empty())
        throw CLI::ValidationError(absl::StrCat(name, " ", Abbreviate(value, 80), ": ", problem));
    };
    const CLI::Option* option =
        app_.add_option_function<std::string>(names, check, std::string(help))
            ->type_name(type)
            ->trigger_on_parse()
            ->group(heading_);
    if (type != "FILE" && type != "DIR" && type != "PATH") return;
    for (const std::string& name : option->get_lnames())
      flags_.path_flags["--" + name] = option->get_name();
  }

  // `take` gets the content of the file, or the value itself if that is what was given.
  void FileOrText(const std::string& flag, Effect effect, std::string_view help, Take take) {
    Value(flag, effect, "FILE", help, [flag, take = std::move(take)](const std::string& given) {
      const absl::StatusOr<std::string> text = ReadFlagText(flag, given);
      return text.ok() ? take(*text) : std::string(text.status().message());
    });
  }

  void JsonFile(const std::string& flag, Effect effect, std::string_view help,
                std::function<std::string(Json value)> take) {
    FileOrText(flag, effect, help, [take = std::move(take)](const std::string& text) {
      absl::StatusOr<Json> value = ParseJson(text);
      const absl::Status status = value.ok() ? CheckSettingDepth(*value) : value.status();
      return status.ok() ? take(*std::move(value)) : std::string(status.message());
    });
  }

  // Sets the values that shell completion offers for a declared flag, without changing its help.
  template <typename Words>
  void Offer(const std::string& names, const Words& words) {
    std::string type;
    for (const auto& word : words) (type += kChoiceMark) += word;
    CLI::Option* option = app_.get_option(FirstName(names));
    option->option_text(option->get_type_name())->type_name(type);
  }

  // In `names`, a name prefixed with "!" turns the switch off.
  void Switch(const std::string& names, Effect effect, std::string_view help,
              const std::function<void(bool)>& take) {
    const auto set = [take, &given = Register(names, effect)](int64_t count) {
      given = count > 0;
      take(count > 0);
    };
    app_.add_flag_function(names, set, std::string(help))->trigger_on_parse()->group(heading_);
  }

  template <typename Target>
  void Bool(const std::string& names, Effect effect, Target& target, std::string_view help) {
    Switch(names, effect, help, [&target](bool on) { target = on; });
  }

  void Name(const std::string& names, Effect effect, const std::string& type, std::string& target,
            std::string_view help) {
    Value(names, effect, type, help, [&target](const std::string& value) {
      target = value;
      return value.empty() ? "the value is empty" : "";
    });
  }

  template <typename Target>
  void Count(const std::string& names, Effect effect, Target& target, int64_t least, int64_t most,
             std::string_view help) {
    Value(names, effect, "N", help, [&target, least, most](const std::string& value) {
      int64_t count = 0;
      if (!absl::SimpleAtoi(value, &count) || count < least || count > most) {
        return absl::StrCat("expected a whole number from ", least, " to ", most);
      }
      target = count;
      return std::string();
    });
  }

  template <typename Target>
  void Positive(const std::string& names, Effect effect, Target& target, std::string_view help) {
    Number(names, effect, target, /*allows_zero=*/false, help);
  }

  template <typename Target>
  void NotNegative(const std::string& names, Effect effect, Target& target, std::string_view help) {
    Number(names, effect, target, /*allows_zero=*/true, help);
  }

  template <typename T>
  void Choice(const std::string& names, Effect effect, T& target,
              const std::map<std::string, T>& choices, std::string_view help) {
    Value(names, effect, "NAME", help, [&target, choices](const std::string& value) {
      if (const auto found = choices.find(value); found != choices.end()) {
        target = found->second;
        return std::string();
      }
      const auto name_of = [](std::string* out, const auto& choice) { *out += choice.first; };
      return "expected one of " + absl::StrJoin(choices, ", ", name_of);
    });
    Offer(names, std::views::keys(choices));
  }

  void Object(const std::string& names, Effect effect, Json& target, std::string_view help) {
    Value(names, effect, "JSON", help, [&target](const std::string& value) -> std::string {
      absl::StatusOr<Json> parsed = ParseJson(value);
      if (!parsed.ok()) return std::string(parsed.status().message());
      target = *std::move(parsed);
      return target.is_object() ? "" : "expected a JSON object";
    });
  }

 private:
  static std::string FirstName(const std::string& names) {
    return names.substr(0, names.find(','));
  }

  // Records the flag's effect, and returns the slot for its value.
  Json& Register(const std::string& names, Effect effect) {
    return (flags_.declared[FirstName(names)] = {effect}).given;
  }

  template <typename Target>
  void Number(const std::string& names, Effect effect, Target& target, bool allows_zero,
              std::string_view help) {
    Value(names, effect, "X", help, [&target, allows_zero](const std::string& value) {
      double number = 0;
      const bool parsed = absl::SimpleAtod(value, &number);
      target = number;
      if (parsed && (allows_zero ? number >= 0 : number > 0) && number <= 1e9) return "";
      return allows_zero ? "expected a number from 0 on" : "expected a number above 0";
    });
  }

  CLI::App& app_;
  JobFlags& flags_;
  std::string heading_;
};

}  // namespace chorus
