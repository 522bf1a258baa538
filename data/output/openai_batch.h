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
// It has a hash of the request, by which a later run knows that the row still answers it.
std::string RequestIdOf(const InputRow& request);
Json MakeBatchError(std::string_view code, std::string_view message);

// A row with one of `choices` choices, as a line for ChoiceJoiner.
std::string FormatBatchPart(const Json& row, int choices);

// Replicas compute a request's choices apart. This joins them as they come, in order.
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
