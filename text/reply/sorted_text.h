// ReadReply's sorting of regions into answer and reasoning, for a reply that is still growing.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/passages.h"
#include "text/reply/reply.h"
#include "text/reply/response_template.h"

namespace chorus::reply {

// How ReadReply joins and strips the answer depends on what comes later: a call, or thinking. So
// this builds the answer in each way that is still possible, and gives what they all start with.
class SortedText {
 public:
  // `reasoning` gets the thoughts, and outlives it.
  SortedText(const ResponseTemplate& format, const ReplyInput& input, Passages& reasoning);

  // `field` is null for text that belongs to none. False for a region that may be a call, of which
  // only the whole reply tells; nothing may be added after that.
  bool StartRegion(const Field* field);
  // Both take text as the reply shows it.
  void AddBody(std::string_view text) { Add(text, /*is_body=*/true); }
  void AddMarker(std::string_view text) { Add(text, /*is_body=*/false); }

  std::string_view answer() const;

 private:
  struct Outcome {
    Passages passages;
    bool keeps_markers = false;
  };
  enum class Use { kThought, kWhole, kBody };

  void Add(std::string_view text, bool is_body);
  std::string_view any_answer() const;
  void Compare();

  const bool splits_reasoning_;
  const bool parses_calls_;
  const bool knows_thinking_;
  Passages& reasoning_;
  std::optional<std::string> unchanged_ = "";  // the answer if nothing is taken out
  std::vector<Outcome> outcomes_;              // if something is
  size_t shared_bytes_ = 0;
  Use use_ = Use::kBody;  // of the current region
};

}  // namespace chorus::reply
