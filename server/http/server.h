// An HTTP/1.1 server with one event loop. It knows nothing of models.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace chorus::http {

struct Request {
  std::string method;
  std::string path;  // without the query, and with %XX decoded; it need not be UTF-8
  std::string body;
};

// The way back to one request's client. Only the loop's thread may use it. Once the client has
// gone, its methods do nothing. Any thread may destroy it, which answers 500 if nothing else has.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // The whole response. If a stream has begun, `body` becomes its last event.
  virtual void Respond(int status, std::string_view content_type, std::string body) = 0;
  // Or a stream of server-sent events. The first call sends the header, with status 200.
  virtual void SendEvent(std::string_view data) = 0;
  virtual void EndEvents() = 0;
  // `callback` runs at most once, from the loop and never within these methods, if the client goes
  // away or is dropped before Respond or EndEvents has been called, even if it has gone already.
  virtual void OnDisconnect(std::function<void()> callback) = 0;
};

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;      // 0 takes a free one
  std::string api_key;  // empty for none
  size_t max_body_bytes = size_t{64} << 20;
  double client_timeout_seconds = 60;  // for a client that is slow to send or to read
  // Longer than clients keep a connection in their pools, so that they are the ones to close it.
  double idle_timeout_seconds = 600;
  size_t max_connections = 16384;                // fewer if the process may not open so many files
  size_t max_receiving_bytes = size_t{1} << 30;  // of all the bodies that are still arriving
  size_t max_unsent_bytes = size_t{64} << 20;    // by which a stream may be ahead of its client
  // The JSON body of an error that the server answers by itself.
  std::function<std::string(int status, std::string_view message)> error_body;
  // Optional. Hears the status of every response, on the loop's thread.
  std::function<void(int status)> on_response;
  // Optional. Hears what a handler, or posted or offloaded work, has thrown, on the loop's thread.
  std::function<void(std::string_view what)> on_exception;
};

class Server {
 public:
  // Runs on the loop's thread, and must answer the exchange sooner or later.
  using Handler = std::function<void(Request, std::shared_ptr<Exchange>)>;

  // Binds the port, and starts the loop on a thread of its own, which may call `handler` before
  // this has returned.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options, Handler handler);
  // Ends the loop at once, and joins its thread. Work that was posted but has not run is dropped.
  virtual ~Server() = default;

  // Any thread may call the rest.
  virtual std::string url() const = 0;  // such as http://127.0.0.1:8000, with the real port
  // Runs `work` on the loop's thread, in the order of the calls.
  virtual void Post(std::function<void()> work) = 0;
  // Runs slow `work` on a second thread, one at a time, so that it holds up no other client.
  virtual void Offload(std::function<void()> work) = 0;
  // Stops listening and closes idle connections. Others close after their current response.
  virtual void StopAccepting() = 0;
  // Calls StopAccepting, and waits up to `seconds` until every response has been sent. Not for the
  // loop's thread.
  virtual void Drain(double seconds) = 0;
};

}  // namespace chorus::http
