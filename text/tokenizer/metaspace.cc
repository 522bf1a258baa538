#include "text/tokenizer/metaspace.h"

#include "util/status.h"

namespace chorus::tokenization {

absl::StatusOr<Metaspace> Metaspace::Read(const Component& step) {
  ASSIGN_OR_RETURN(std::string marker, step.Character("replacement"));
  ASSIGN_OR_RETURN(const bool split, step.Bool("split", true));
  ASSIGN_OR_RETURN(const bool add_prefix_space, step.Bool("add_prefix_space", true));
  ASSIGN_OR_RETURN(const std::string scheme,
                   step.String("prepend_scheme", add_prefix_space ? "always" : "never"));
  if (scheme == "never") return Metaspace{std::move(marker), Prepend::kNever, split};
  if (!add_prefix_space) {
    return Invalid(step.name(), ": add_prefix_space contradicts prepend_scheme ", Quoted(scheme));
  }
  if (scheme == "always") return Metaspace{std::move(marker), Prepend::kAlways, split};
  if (scheme == "first") return Metaspace{std::move(marker), Prepend::kFirst, split};
  return Invalid(step.name(), ".prepend_scheme must be always, first or never, not ",
                 Quoted(scheme));
}

}  // namespace chorus::tokenization
