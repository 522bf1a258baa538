#include "data/output/openai_batch.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "util/digest.h"

namespace chorus {
namespace {

constexpr std::string_view kPartStart = "{\"choices\":";

void JoinChoice(Json part, Json& row) {
  if (!row["error"].is_null()) return;
  Json& theirs = part["response"]["body"];
  if (!part["error"].is_null()) return SetBatchBody(std::move(theirs), row);
  Json& body = row["response"]["body"];
  body["choices"].push_back(std::move(theirs["choices"][0]));
  for (const char* key : {"completion_tokens", "total_tokens"}) {
    body["usage"][key] =
        body["usage"][key].get<int64_t>() + theirs["usage"]["completion_tokens"].get<int64_t>();
  }
}

}  // namespace

std::string RequestIdOf(const InputRow& request) {
  return absl::StrCat("req_", request.index, "_", HexDigest(Digest(DumpJson(request.columns))));
}

Json StartBatchRow(const InputRow& request) {
  return {{"id", absl::StrCat("batch_req_", request.index)},
          {"custom_id", request.columns.value("custom_id", Json())},
          {"response", {{"status_code", 0}, {"request_id", RequestIdOf(request)}}}};
}

void SetBatchBody(Json body, Json& row) {
  const Json* error = FindMember(body, "error");
  // OpenAI reports an error in the body, and vLLM beside it.
  row["error"] = error == nullptr
                     ? Json()
                     : Json{{"code", error->at("code")}, {"message", error->at("message")}};
  row["response"]["status_code"] = error == nullptr ? 200 : 400;
  row["response"]["body"] = std::move(body);
}

Json MakeBatchError(std::string_view code, std::string_view message) {
  return {{"error",
           {{"message", message},
            {"type", "invalid_request_error"},
            {"param", nullptr},
            {"code", code}}}};
}

std::string BatchRowWithBody(const Json& start, std::string_view completion) {
  return absl::StrCat(R"({"id":)", DumpJson(start["id"]), R"(,"custom_id":)",
                      DumpJson(start["custom_id"]), R"(,"response":{"status_code":200,)",
                      R"("request_id":)", DumpJson(start["response"]["request_id"]), R"(,"body":)",
                      completion, R"(},"error":null})");
}

std::string FormatBatchPart(std::string_view row, int choices) {
  if (choices == 1) return absl::StrCat(row, "\n");
  return absl::StrCat(R"({"choices":)", choices, R"(,"row":)", row, "}\n");
}

void ChoiceJoiner::Add(std::string_view line, std::string& out) {
  if (!line.starts_with(kPartStart)) {
    Finish(out);
    out += line;
    return;
  }
  Json part = ParseJson(line).value_or(Json());
  if (missing_ > 0 && part["row"]["id"] != row_["id"]) Finish(out);
  if (missing_ == 0) {
    missing_ = part["choices"];
    row_ = std::move(part["row"]);
  } else {
    JoinChoice(std::move(part["row"]), row_);
  }
  if (--missing_ == 0) absl::StrAppend(&out, DumpJson(row_), "\n");
}

void ChoiceJoiner::Finish(std::string& out) {
  if (std::exchange(missing_, 0) == 0) return;
  SetBatchBody(MakeBatchError("interrupted", "the job was stopped"), row_);
  absl::StrAppend(&out, DumpJson(row_), "\n");
}

}  // namespace chorus
