// Answers each line {"schema": …, "texts": […]} with what JsonSchema makes of them.
#include <iostream>

#include "text/schema/json_schema.h"

namespace {

using chorus::Json;

Json Answer(const Json& job) {
  const auto schema = chorus::JsonSchema::Compile(job.at("schema"));
  if (!schema.ok()) return {{"refused", schema.status().message()}};
  Json errors = Json::array();
  for (const Json& text : job.at("texts")) {
    const auto value = (*schema)->Read(text.get_ref<const std::string&>());
    errors.push_back(value.ok() ? Json() : Json(value.status().message()));
  }
  return {{"errors", std::move(errors)},
          {"for_grammar", (*schema)->for_grammar()},
          {"checked_afterwards", (*schema)->checked_afterwards()},
          {"notices", (*schema)->notices()}};
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): a malformed job is a mistake in the test.
  for (std::string line; std::getline(std::cin, line);) {
    const auto job = chorus::ParseJson(line, INT64_MAX, chorus::LongIntegers::kKept);
    const Json answer = job.ok() ? Answer(*job) : Json{{"refused", job.status().message()}};
    std::cout << chorus::DumpJson(answer) << '\n' << std::flush;
  }
}
