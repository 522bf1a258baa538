// Rank 0's HTTP side: the server, the router and the service, and the way in from other threads.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "coordinator/network.h"
#include "server/options.h"
#include "server/router.h"
#include "session/options.h"

namespace chorus::server {

// Any thread may call it. All that it owns runs on the HTTP server's thread.
class FrontEnd {
 public:
  // Takes the port. Until Open, every request gets a 503. The arguments outlive the front end.
  static absl::StatusOr<std::unique_ptr<FrontEnd>> Listen(const ServeOptions& options,
                                                          Console& console);

  // The model is loaded. `start` hands upkeep to the main thread.
  void Open(const ModelOptions& model, const SessionSetup& setup, const TaskTools& tools,
            coordinator::Network& network, std::function<void(UpkeepRequest)> start);

  // After Open, as in Service.
  void OnReport(coordinator::RankReport report);
  void OnOutcome(UpkeepOutcome outcome);
  void Stop();
  void AbortAll();
  // Fails what is open, and waits briefly until the clients have been told.
  void Fail(std::string cause);
  // Waits until the last responses have been sent.
  void Drain() { http_->Drain(options_.http.client_timeout_seconds); }

 private:
  FrontEnd(const ServeOptions& options, Console& console) : options_(options), console_(console) {}

  const ServeOptions& options_;
  Console& console_;
  std::filesystem::path weights_root_;
  std::optional<Service> service_;
  std::optional<Router> router_;
  std::unique_ptr<http::Server> http_;  // last, as its thread uses the others until it is destroyed
};

}  // namespace chorus::server
