#include "server/router.h"

#include <algorithm>
#include <ctime>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "server/api/decision_call.h"
#include "server/api/generate_call.h"
#include "server/api/openai_call.h"
#include "util/catching.h"
#include "util/status.h"
#include "util/suggestion.h"
#include "util/utf8.h"

namespace chorus::server {
namespace {

// Of the bodies that wait for the tokenizer's thread.
constexpr size_t kMaxTokenizerQueueBytes = size_t{256} << 20;

void RefuseBody(http::Exchange& exchange, const absl::Status& status) {
  const bool other_model = absl::IsNotFound(status);
  Refuse(exchange, {other_model ? kNotFound : kBadRequest, std::string(status.message()),
                    other_model ? "model_not_found" : ""});
}

}  // namespace

Router::Router(http::Server& http, Service& service, const TaskTools& tools,
               std::vector<std::string> model_names, std::filesystem::path weights_root)
    : http_(http),
      service_(service),
      tools_(tools),
      model_names_(std::move(model_names)),
      started_(std::time(nullptr)),
      tokenizer_(tools),
      control_(service, std::move(weights_root), tools.console) {
  AddCall("/v1/chat/completions", std::bind_front(MakeOpenAiCall, /*chat=*/true));
  AddCall("/v1/completions", std::bind_front(MakeOpenAiCall, /*chat=*/false));
  AddCall("/v1/decisions", MakeDecisionsCall);
  AddCall("/v1/systemone", MakeSystemOneCall);
  AddCall("/generate", MakeGenerateCall);
  AddTokenizer("/tokenize", &TokenizerApi::Tokenize);
  AddTokenizer("/detokenize", &TokenizerApi::Detokenize);

  AddControl("/update_weights_from_disk", &Control::UpdateWeights);
  AddControl("/pause_generation", &Control::Pause);
  AddControl("/continue_generation", &Control::Continue);
  AddControl("/abort_request", &Control::Abort);
  AddControl("/release_memory_occupation", &Control::ReleaseMemory);
  AddControl("/resume_memory_occupation", &Control::ResumeMemory);
  AddControl("/reset_prefix_cache", &Control::ResetPrefixCache);
  AddControl("/flush_cache", &Control::ResetPrefixCache);
  routes_["/flush_cache"].takes_get = true;  // as trainers call it on SGLang

  AddPage("/health", [this](http::Exchange& exchange) {
    if (const auto error = service_.Unavailable()) return Refuse(exchange, *error);
    RespondJson(exchange, R"({"status":"ok"})");
  });
  routes_["/health_generate"] = routes_["/health"];  // SGLang's name for it
  AddPage("/metrics", [this](http::Exchange& exchange) {
    exchange.Respond(kOk, "text/plain; version=0.0.4; charset=utf-8", service_.MetricsText());
  });
  AddPage("/v1/models", [this](http::Exchange& exchange) {
    // Clients ask for this until it answers, and then begin.
    if (const auto error = service_.Unavailable()) return Refuse(exchange, *error);
    Json models = Json::array();
    for (const std::string& name : model_names_) models.push_back(DescribeModel(name));
    RespondJson(exchange, DumpJson({{"object", "list"}, {"data", models}}));
  });
  for (const std::string& name : model_names_) {
    AddPage("/v1/models/" + name, [this, &name](http::Exchange& exchange) {
      RespondJson(exchange, DumpJson(DescribeModel(name)));
    });
  }
}

Json Router::DescribeModel(const std::string& name) const {
  return {{"id", name},
          {"object", "model"},
          {"created", started_},
          {"owned_by", "chorus"},
          {"max_model_len", tools_.max_sequence_length},
          {"weight_version", service_.weight_version()}};
}

void Router::AddPage(std::string_view path, std::function<void(http::Exchange&)> show) {
  routes_[std::string(path)] = {
      .takes_get = true,
      .handler = [show = std::move(show)](const std::string&, const Reply& reply) {
        show(*reply);
        return absl::OkStatus();
      }};
}

void Router::AddCall(std::string_view path, MakeCall make) {
  const auto submit = [this, make = std::move(make)](const std::string& text, const Reply& reply) {
    ASSIGN_OR_RETURN(const Json body, ReadBody(text));
    ASSIGN_OR_RETURN(std::unique_ptr<Call> call, make(body, tools_));
    service_.Submit(std::move(call), reply);
    return absl::OkStatus();
  };
  routes_[std::string(path)] = {.takes_post = true, .handler = submit};
}

// A long text takes seconds, so this work has a thread of its own.
void Router::AddTokenizer(std::string_view path, UseTokenizer use) {
  const auto offload = [this, use](std::string text, Reply reply) {
    if (tokenizer_queue_bytes_ >= kMaxTokenizerQueueBytes) {
      Refuse(*reply, {kTooManyRequests, "256 MiB of text wait for the tokenizer; try again later"});
      return absl::OkStatus();
    }
    tokenizer_queue_bytes_ += text.size();
    http_.Offload([this, use, text = std::move(text), reply = std::move(reply)]() mutable {
      absl::StatusOr<std::string> json = Catching([&]() -> absl::StatusOr<std::string> {
        ASSIGN_OR_RETURN(const Json body, ReadBody(text));
        return (tokenizer_.*use)(body);
      });
      http_.Post(
          [this, bytes = text.size(), json = std::move(json), reply = std::move(reply)]() mutable {
            tokenizer_queue_bytes_ -= bytes;
            json.ok() ? RespondJson(*reply, *std::move(json)) : RefuseBody(*reply, json.status());
          });
    });
    return absl::OkStatus();
  };
  routes_[std::string(path)] = {.takes_post = true, .handler = offload};
}

void Router::AddControl(std::string_view path,
                        absl::Status (Control::*act)(const Json&, const Reply&)) {
  const auto handler = [this, act](const std::string& text, const Reply& reply) {
    ASSIGN_OR_RETURN(const Json body, ReadBody(text));
    if (!service_.stopping()) return (control_.*act)(body, reply);
    Refuse(*reply, *service_.Unavailable());
    return absl::OkStatus();
  };
  routes_[std::string(path)] = {.takes_post = true, .handler = handler};
}

absl::StatusOr<Json> Router::ReadBody(std::string_view text) const {
  if (text.empty()) return Json::object();
  ASSIGN_OR_RETURN(Json body, Annotate(ParseRowJson(text), "the body"));
  if (!body.is_object()) return Invalid("the body is ", PreviewJson(body), "; expected an object");
  // An evaluation that reaches the wrong server must fail, and not report another model's figures.
  const Json* name = FindMember(body, "model");
  const auto is_named = [&](const std::string& ours) { return *name == Json(ours); };
  if (name == nullptr || is_named("") || std::ranges::any_of(model_names_, is_named)) return body;
  return absl::NotFoundError(absl::StrCat(
      "the model ", PreviewJson(*name), " is not served here, only ",
      absl::StrJoin(model_names_, " or "), "; --served-model-name gives it other names"));
}

void Router::Handle(http::Request request, const Reply& reply) {
  const auto found = routes_.find(absl::StripSuffix(request.path, "/"));
  if (found == routes_.end()) {
    const auto paths = std::views::keys(routes_);
    return Refuse(
        *reply, {kNotFound, absl::StrCat("there is no path ", Abbreviate(request.path, 80),
                                         Suggest(request.path, std::vector<std::string>(
                                                                   paths.begin(), paths.end())))});
  }
  const auto& [path, route] = *found;
  const bool is_get = request.method == "GET" || request.method == "HEAD";
  if (is_get ? !route.takes_get : request.method != "POST" || !route.takes_post) {
    return Refuse(*reply, {kMethodNotAllowed,
                           absl::StrCat(path, " takes ", route.takes_post ? "POST" : "GET")});
  }
  const absl::Status status = route.handler(std::move(request.body), reply);
  if (!status.ok()) RefuseBody(*reply, status);
}

}  // namespace chorus::server
