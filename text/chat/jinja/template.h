// A Jinja template, compiled once and rendered as in the environment that transformers sets up.
#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus::jinja {

struct Program;

class Template {
 public:
  // Gives the variable of a name, or null. What it points to outlives the render.
  using Variables = absl::FunctionRef<const Json*(std::string_view name)>;

  // Errors start with `name` and a line. `now` is the time that strftime_now prints.
  static absl::StatusOr<Template> Compile(std::string name, std::string_view source,
                                          const std::tm& now);

  // Safe to call from several threads. With `strict`, it is an error to use a variable that is
  // undefined, and to print anything that is undefined or none.
  absl::StatusOr<std::string> Render(Variables variables, bool strict = false) const;
  // The variables that it may ask for.
  const std::vector<std::string>& names() const;

 private:
  Template(std::string name, std::shared_ptr<const Program> program, const std::tm& now)
      : name_(std::move(name)), program_(std::move(program)), now_(now) {}

  std::string name_;
  std::shared_ptr<const Program> program_;
  std::tm now_;
};

// The local time, or SOURCE_DATE_EPOCH in UTC if that is set.
absl::StatusOr<std::tm> TemplateTime();

}  // namespace chorus::jinja
