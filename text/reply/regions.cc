#include "text/reply/regions.h"

#include <optional>
#include <tuple>

#include "absl/strings/ascii.h"
#include "text/reply/argument_types.h"
#include "text/reply/control_tokens.h"
#include "util/status.h"

namespace chorus::reply {
namespace {

// Where the JSON object or list at `start` ends, if it is valid.
std::optional<size_t> EndOfJson(std::string_view text, size_t start, StepBudget& budget) {
  start = text.find_first_not_of(" \t\r\n", start);
  if (start == std::string_view::npos || (text[start] != '{' && text[start] != '['))
    return std::nullopt;
  size_t depth = 0;
  bool in_string = false;
  for (size_t at = start; at < text.size() && budget.Spend(1); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\n') break;
      at += byte == '\\';
    } else if (byte == '{' || byte == '[') {
      if (++depth > kMaxJsonDepth) break;
    } else if ((byte == '}' || byte == ']') && --depth == 0) {
      if (ParseJson(text.substr(start, at + 1 - start)).ok()) return at + 1;
      break;
    } else if (byte == '<') {
      break;  // a marker: there is no need to read on
    }
  }
  return std::nullopt;
}

class RegionFinder {
 public:
  RegionFinder(const ResponseTemplate& format, std::string_view text, MarkersInValues markers)
      : text_(text), markers_(markers), outer_(format.outer_field()), budget_(text.size()) {
    for (const Field& field : format.fields) {
      Watched& watched = watched_.emplace_back(&field);
      if (field.open) watched.open.emplace(*field.open, text, budget_);
      if (field.close) watched.close.emplace(*field.close, text, budget_);
      if (field.parser.tag() && markers == MarkersInValues::kSkipped)
        watched.tag.emplace(*field.parser.tag(), text, budget_);
    }
  }

  Regions Run() && {
    const absl::Status status = ReadAll();
    if (at_ < text_.size()) regions_.push_back({nullptr, at_, at_, text_.size(), text_.size()});
    return {std::move(regions_), status};
  }

 private:
  struct Watched {
    const Field* field;
    std::optional<Search> open;
    std::optional<Search> close;
    std::optional<Search> tag;
  };
  // A field's opening marker, or the outer field's closing one.
  struct Marker {
    // The first wins, then the longest, and an opening one before a closing one.
    auto rank() const {
      return std::tuple(match.begin, ~match.end, !of->open, std::string_view(of->field->name));
    }
    Watched* of;
    Match match;
  };

  absl::StatusOr<std::optional<Marker>> NextMarker() {
    std::optional<Marker> best;
    for (Watched& watched : watched_) {
      std::optional<Search>& search = watched.open ? watched.open : watched.close;
      if (!search) continue;
      ASSIGN_OR_RETURN(std::optional<Match> match, search->From(at_));
      if (!match) continue;
      Marker marker{&watched, *std::move(match)};
      if (!best || marker.rank() < best->rank()) best = std::move(marker);
    }
    return best;
  }

  void Add(Region region) {
    at_ = region.end;
    if (region.begin < region.end) regions_.push_back(std::move(region));
  }

  absl::Status ReadAll() {
    for (;;) {
      const size_t start = at_;
      ASSIGN_OR_RETURN(std::optional<Marker> marker, NextMarker());
      if (!marker) {
        Add({outer_, at_, at_, text_.size(), text_.size()});
        return absl::OkStatus();
      }
      Match& match = marker->match;
      if (marker->of->open) {
        Add({outer_, at_, at_, match.begin, match.begin});
        ASSIGN_OR_RETURN(Region region, ReadRegion(*marker->of, std::move(match)));
        const bool is_last = !region.closed;
        at_ = region.end;
        regions_.push_back(std::move(region));
        if (is_last) return absl::OkStatus();
      } else {
        Add({outer_, at_, at_, match.begin, match.end, true, std::move(match.captures)});
      }
      if (at_ == start) return absl::OkStatus();  // empty markers would match here for ever
    }
  }

  // The first closing marker from `at` on that is in no tag.
  static absl::StatusOr<std::optional<Match>> FindClose(Watched& watched, size_t at) {
    for (;;) {
      ASSIGN_OR_RETURN(std::optional<Match> close, watched.close->From(at));
      if (!close || !watched.tag) return close;
      ASSIGN_OR_RETURN(const std::optional<Match> tag, watched.tag->From(at));
      if (!tag || tag->begin >= close->begin || tag->end == at) return close;
      if (tag->end > close->begin) {
        // A tag that the model forgot to close would reach into the next call.
        ASSIGN_OR_RETURN(const std::optional<Match> next, watched.open->From(close->begin));
        if (next && next->begin < tag->end) return close;
      }
      at = tag->end;
    }
  }

  absl::StatusOr<Region> ReadRegion(Watched& watched, Match open) {
    const Field& field = *watched.field;
    Region region{&field, open.begin, open.end, text_.size(), text_.size()};
    region.captures = std::move(open.captures);
    std::optional<size_t> value_end;
    if (markers_ == MarkersInValues::kSkipped && field.parser.is_json())
      value_end = EndOfJson(text_, open.end, budget_);
    std::optional<Match> close;
    if (value_end && field.ends_with_value) {
      if (watched.close) {
        ASSIGN_OR_RETURN(close, watched.close->At(*value_end));
      }
      if (!close) close = Match{*value_end, *value_end};
    } else if (watched.close) {
      ASSIGN_OR_RETURN(close, FindClose(watched, value_end.value_or(open.end)));
    }
    if (!close) return region;
    region.body_end = close->begin;
    region.end = close->end;
    region.closed = true;
    for (const auto& [name, capture] : close->captures) region.captures[name] = capture;
    return region;
  }

  std::string_view text_;
  MarkersInValues markers_;
  const Field* outer_;
  StepBudget budget_;
  std::vector<Watched> watched_;
  std::vector<Region> regions_;
  size_t at_ = 0;
};

void CastCallsIn(const Json& tools, CastRules rules, Json& value) {
  if (value.is_array()) {
    for (Json& item : value) CastCallsIn(tools, rules, item);
  } else if (value.contains("function")) {
    Json& function = value["function"];
    if (function.contains("name") && function["name"].is_string() && function.contains("arguments"))
      CastArguments(tools, function["name"].get<std::string>(), rules, function["arguments"]);
  }
}

absl::Status StoreValue(const Field& field, Json value, Json& message) {
  const bool is_new = !message.contains(field.name);
  Json& stored = message[field.name];
  if (field.join) {
    if (!value.is_string() || !(stored.is_null() || stored.is_string()))
      return Invalid("only strings can be joined");
    if (stored.is_null()) {
      stored = std::move(value);
    } else {
      absl::StrAppend(&stored.get_ref<std::string&>(), *field.join, value.get<std::string>());
    }
  } else if (field.repeats) {
    if (!is_new && !stored.is_array()) return Invalid("its default is not a list");
    stored.push_back(std::move(value));
  } else {
    stored = std::move(value);
  }
  return absl::OkStatus();
}

}  // namespace

Regions FindRegions(const ResponseTemplate& format, std::string_view text,
                    MarkersInValues markers) {
  return RegionFinder(format, text, markers).Run();
}

absl::StatusOr<Json> ParseMessage(const ResponseTemplate& format, std::string_view text,
                                  const Json* tools) {
  const Regions regions = FindRegions(format, text, MarkersInValues::kClose);
  RETURN_IF_ERROR(regions.status);
  Json message = format.defaults;
  StepBudget budget(text.size());
  for (const Region& region : regions.list) {
    const Field* field = region.field;
    const std::string_view body = region.BodyIn(text);
    if (field == nullptr || (!field->open && body.empty())) continue;
    ASSIGN_OR_RETURN(
        Json value,
        Annotate(field->ValueOf(body, region.captures, Leftovers::kDropped, budget), field->name));
    RemoveBreaks(value);
    if (tools != nullptr && !field->parser.has_marked_types())
      CastCallsIn(*tools, {.typed = field->parser.is_typed()}, value);
    RETURN_IF_ERROR(Annotate(StoreValue(*field, std::move(value), message), field->name));
  }
  for (const Field& field : format.fields) {
    if (!message.contains(field.name)) {
      if (field.required) return Invalid("the reply has no ", field.name);
    } else if (const Json& value = message[field.name];
               !format.defaults.contains(field.name) && (value.empty() || value == Json(""))) {
      message.erase(field.name);
    }
  }
  return message;
}

}  // namespace chorus::reply
