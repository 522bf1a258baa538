// The rows of an OpenAI Batch output, each of which has all the choices of a request.
#pragma once

#include <string>

#include "data/input/input_row.h"
#include "util/json.h"

namespace chorus {

// The ids with which a request's row starts.
Json StartBatchRow(const InputRow& request);
// `body` is a completion, or has an `error`.
void SetBatchBody(Json body, Json& row);
// The text of that row, for a completion that is JSON already.
std::string BatchRowWithBody(const Json& start, std::string_view completion);
// Includes a hash of the request, so a later run can tell whether the request has changed.
std::string RequestIdOf(const InputRow& request);
Json MakeBatchError(std::string_view code, std::string_view message);

// A line for ChoiceJoiner, from a `row` that has one of the request's `choices` choices.
std::string FormatBatchPart(std::string_view row, int choices);

// Each choice of a request is a separate task. This joins their lines, given in order, into a row.
class ChoiceJoiner {
 public:
  // Appends the rows that are whole to `out`.
  void Add(std::string_view line, std::string& out);
  // A request that lacks choices becomes an error.
  void Finish(std::string& out);

 private:
  Json row_;
  int missing_ = 0;
};

}  // namespace chorus
