#include "server/front_end.h"

#include <random>
#include <utility>

#include "models/locate/model_files.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus::server {
namespace {

constexpr double kSecondsToTellClients = 0.5;

// A folder is known by its own name, as in a batch job, and also as it was given, as in vLLM.
std::vector<std::string> DefaultNames(const ModelOptions& model) {
  std::vector<std::string> names = {ServedModelName(model)};
  const std::string& given = model.name.empty() ? model.megatron_path : model.name;
  if (!given.empty() && given != names[0]) names.push_back(given);
  return names;
}

// Far apart for each start, so that a restarted server doesn't draw the same samples again.
int64_t RandomFirstIndex() {
  std::random_device entropy;
  return std::uniform_int_distribution<int64_t>(0, int64_t{1} << 62)(entropy);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FrontEnd>> FrontEnd::Listen(const ServeOptions& options,
                                                           Console& console) {
  std::unique_ptr<FrontEnd> front(new FrontEnd(options, console));
  if (!options.weights_root.empty()) {
    std::error_code error;
    front->weights_root_ = std::filesystem::canonical(options.weights_root, error);
    if (error || !IsDirectory(front->weights_root_))
      return Invalid("--weights-root ", options.weights_root, " is not a folder");
  }
  http::ServerOptions http = options.http;
  http.error_body = [](int status, std::string_view message) {
    return ErrorBody({status, std::string(message)});
  };
  http.on_response = [&service = front->service_](int status) {
    if (service) service->metrics().CountResponse(status);
  };
  http.on_exception = [&console](std::string_view what) { console.Error(what); };
  const auto handle = [&router = front->router_](http::Request request,
                                                 const std::shared_ptr<http::Exchange>& exchange) {
    if (router) return router->Handle(std::move(request), exchange);
    Refuse(*exchange, {kUnavailable, "the model is still loading"});
  };
  ASSIGN_OR_RETURN(front->http_, http::Server::Start(std::move(http), handle));
  return front;
}

void FrontEnd::Open(const ModelOptions& model, const SessionSetup& setup, const TaskTools& tools,
                    coordinator::Network& network, std::function<void(UpkeepRequest)> start) {
  const std::vector<std::string> names =
      options_.model_names.empty() ? DefaultNames(model) : options_.model_names;
  const Service::Options options{
      .leads = setup.mesh->Group(Axis::kData, 0),
      .window_rows = WindowRows(setup.sizes.scheduling),
      .max_queue_length = options_.max_queue_length,
      .model = names[0],
      .weight_version = options_.weight_version,
      .first_index = tools.options.sampling.seed ? 0 : RandomFirstIndex()};
  const Service::Outlets outlets{
      .send = [&network](int rank,
                         wire::Order order) { network.SendOrder(rank, std::move(order)); },
      .start = std::move(start),
      .on_ready = [this] { console_.Line("serving   " + http_->url()); }};
  http_->Post([this, &tools, names, options, outlets] {
    service_.emplace(options, outlets);
    router_.emplace(*http_, *service_, tools, names, weights_root_);
  });
}

void FrontEnd::OnReport(coordinator::RankReport report) {
  http_->Post([this, from = std::move(report)]() mutable {
    for (const std::string& notice : from.report.notices()) console_.Notice(notice);
    service_->OnReport(std::move(from));
  });
}

void FrontEnd::OnOutcome(UpkeepOutcome outcome) {
  http_->Post([this, outcome = std::move(outcome)] { service_->OnOutcome(outcome); });
}

void FrontEnd::Stop() {
  http_->Post([this] { service_->Stop(); });
  http_->StopAccepting();
}

void FrontEnd::AbortAll() {
  http_->Post([this] { service_->Abort(std::nullopt); });
}

void FrontEnd::Fail(std::string cause) {
  http_->Post([this, cause = std::move(cause)] { service_->Fail(cause); });
  http_->Drain(kSecondsToTellClients);
}

}  // namespace chorus::server
