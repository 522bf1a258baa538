#include "server/control.h"

#include <algorithm>

#include "server/api/fields.h"
#include "util/display.h"
#include "util/file.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::server {
namespace {

using Kind = UpkeepRequest::Kind;

// Every response and every event of a stream repeats it.
constexpr size_t kMaxVersionBytes = 256;

// SGLang's clients look at `success`, and OpenAI's at `error`, so a failure has both.
void AnswerUpkeep(http::Exchange& exchange, const absl::Status& status,
                  const Json& more = Json::object()) {
  const HttpError error{absl::IsUnavailable(status)         ? kUnavailable
                        : absl::IsResourceExhausted(status) ? kServerError
                        : absl::IsPermissionDenied(status)  ? kForbidden
                                                            : kBadRequest,
                        std::string(status.message())};
  Json body = {{"success", status.ok()}, {"message", status.ok() ? "done" : error.message}};
  body.update(more);
  if (!status.ok()) body.update(*ParseJson(ErrorBody(error)));
  RespondJson(exchange, DumpJson(body), status.ok() ? kOk : error.status);
}

void AnswerOk(http::Exchange& exchange, std::string_view message) {
  RespondJson(exchange, DumpJson({{"status", "ok"}, {"message", message}}));
}

}  // namespace

// A missing path and one outside the root get the same error, which reveals nothing of other files.
absl::StatusOr<std::filesystem::path> Control::FindWeights(const std::string& given) const {
  if (weights_root_.empty()) {
    return absl::PermissionDeniedError(
        "this server loads no weights; start it with --weights-root DIR to allow those under DIR");
  }
  std::error_code error;
  std::filesystem::path folder = std::filesystem::canonical(weights_root_ / given, error);
  if (!error && given.find('\0') == std::string::npos &&
      std::ranges::mismatch(weights_root_, folder).in1 == weights_root_.end() &&
      IsDirectory(folder)) {
    return folder;
  }
  return Invalid("model_path ", PreviewJson(given), " is no folder under --weights-root ",
                 weights_root_.native(), ", where a relative path starts");
}

absl::Status Control::UpdateWeights(const Json& body, const Reply& reply) {
  Fields fields(body);
  const std::string path = fields.Text("model_path").value_or("");
  if (path.empty()) fields.Reject("model_path", "a folder");
  const Json* given = fields.Any("weight_version");
  std::optional<std::string> version = given != nullptr && given->is_number_integer()
                                           ? DumpJson(*given)
                                           : fields.Text("weight_version");
  if (version && version->size() > kMaxVersionBytes)
    fields.Reject("weight_version", absl::StrCat("at most ", kMaxVersionBytes, " bytes"));
  const bool aborts = fields.Bool("abort_all_requests").value_or(false);
  fields.Only("is_async", false);
  // The files show their format, the cache is always emptied, a pause always lasts until it is
  // ended, and the rest concerns PyTorch.
  fields.Skip({"load_format", "flush_cache", "keep_pause", "torch_empty_cache",
               "recapture_cuda_graph", "token_step"});
  RETURN_IF_ERROR(fields.Finish());
  const absl::StatusOr<std::filesystem::path> folder = FindWeights(path);
  if (!folder.ok()) {
    AnswerUpkeep(*reply, folder.status());
    return absl::OkStatus();
  }
  const auto done = [this, reply, folder = *folder,
                     since = Stopwatch()](const absl::Status& status) {
    const std::string& now = service_.weight_version();
    console_.Line(status.ok() ? absl::StrCat("weights   version ", now, " from ", folder.native(),
                                             ", in ", FormatDuration(since.seconds()))
                              : absl::StrCat("weights   not loaded: ", status.message()));
    AnswerUpkeep(*reply, status,
                 {{"weight_version", now}, {"num_paused_requests", service_.held_calls()}});
  };
  // The upkeep comes first, so that no held call starts once the running ones are aborted.
  service_.RequestUpkeep({.kind = Kind::kReloadWeights, .folder = *folder, .root = weights_root_},
                         std::move(version), done);
  if (aborts) service_.AbortRunning();
  return absl::OkStatus();
}

absl::Status Control::Pause(const Json& body, const Reply& reply) {
  Fields fields(body);
  const std::string mode = fields.Text("mode").value_or("abort");
  if (mode != "abort" && mode != "in_place" && mode != "retract")
    fields.Reject("mode", "abort, in_place or retract");
  fields.Skip({"control_id"});
  RETURN_IF_ERROR(fields.Finish());
  if (mode == "abort") service_.AbortRunning();
  service_.Pause([reply] { AnswerOk(*reply, "generation is paused"); });
  return absl::OkStatus();
}

absl::Status Control::Continue(const Json& body, const Reply& reply) {
  Fields fields(body);
  fields.Skip({"control_id", "torch_empty_cache"});
  RETURN_IF_ERROR(fields.Finish());
  service_.Continue();
  AnswerOk(*reply, "generation goes on");
  return absl::OkStatus();
}

absl::Status Control::Abort(const Json& body, const Reply& reply) {
  Fields fields(body);
  const std::string name = fields.Text("rid").value_or("");
  const bool all = fields.Bool("abort_all").value_or(false);
  if (!all && name.empty()) fields.Reject("rid", "a request's rid, or abort_all to be true");
  RETURN_IF_ERROR(fields.Finish());
  service_.Abort(all ? std::nullopt : std::optional<std::string_view>(name));
  AnswerOk(*reply, "aborted");
  return absl::OkStatus();
}

absl::Status Control::MoveMemory(Kind kind, const Json& body, const Reply& reply) {
  Fields fields(body);
  UpkeepRequest request{.kind = kind};
  if (const Json* tags = fields.Any("tags"); tags != nullptr && *tags != Json::array()) {
    const auto count = [&](const char* tag) { return std::ranges::count(*tags, Json(tag)); };
    // Graphs hold the cache's addresses, so they go and come with it.
    const int64_t of_cache = count("kv_cache") + count("cuda_graph");
    request.weights = count("weights") > 0;
    request.cache = of_cache > 0;
    if (!tags->is_array() || count("weights") + of_cache != std::ssize(*tags))
      fields.Reject("tags", "a list of weights, kv_cache and cuda_graph");
  }
  RETURN_IF_ERROR(fields.Finish());
  service_.RequestUpkeep(request, std::nullopt,
                         [reply](const absl::Status& status) { AnswerUpkeep(*reply, status); });
  return absl::OkStatus();
}

absl::Status Control::ReleaseMemory(const Json& body, const Reply& reply) {
  return MoveMemory(Kind::kReleaseMemory, body, reply);
}

absl::Status Control::ResumeMemory(const Json& body, const Reply& reply) {
  return MoveMemory(Kind::kResumeMemory, body, reply);
}

absl::Status Control::ResetPrefixCache(const Json& body, const Reply& reply) {
  RETURN_IF_ERROR(Fields(body).Finish());
  service_.RequestUpkeep({.kind = Kind::kClearPrefixCache}, std::nullopt,
                         [reply](const absl::Status& status) { AnswerUpkeep(*reply, status); });
  return absl::OkStatus();
}

}  // namespace chorus::server
