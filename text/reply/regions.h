// Cuts a reply into the regions of a response template's fields, and makes a message of them.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/reply/response_template.h"

namespace chorus::reply {

// The opening marker is [begin, body_begin) of the text, and the closing one [body_end, end).
struct Region {
  std::string_view BodyIn(std::string_view text) const {
    return text.substr(body_begin, body_end - body_begin);
  }

  const Field* field = nullptr;  // null for text that belongs to no field
  size_t begin = 0;
  size_t body_begin = 0;
  size_t body_end = 0;
  size_t end = 0;
  bool closed = false;  // else it ran into the end of the text, or into the next region
  Captures captures;
};

struct Regions {
  std::vector<Region> list;  // they cover the whole text, in order
  absl::Status status;       // if a search gave up, the last region is the text that was left
};

// transformers ends a region at a closing marker even inside a JSON string or an XML argument,
// which spoils the value. kSkipped reads on.
enum class MarkersInValues { kClose, kSkipped };

// `text` is valid UTF-8. The regions point into both arguments.
Regions FindRegions(const ResponseTemplate& format, std::string_view text, MarkersInValues markers);

// What transformers' parse_response gives, or an error where it raises one. `text` is the prompt
// after its last start anchor, and then the reply. `tools` may be null.
absl::StatusOr<Json> ParseMessage(const ResponseTemplate& format, std::string_view text,
                                  const Json* tools);

}  // namespace chorus::reply
