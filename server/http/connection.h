// One client's connection: it reads a request, waits for the handler, sends the response, and
// starts again. All of it runs on the loop's thread.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/exchange.h"
#include "server/http/loop.h"
#include "server/http/outbox.h"
#include "server/http/request_reader.h"
#include "server/http/server.h"
#include "util/stopwatch.h"

namespace chorus::http {

class Connection;

// What the connections of one server share.
struct Site {
  ServerOptions options;
  Server::Handler handler;
  std::shared_ptr<Loop> loop;
  Stopwatch clock;
  size_t receiving_bytes = 0;  // of the bodies that are still arriving
  // Each connection calls these once, in this order: when it will send no more, and when it has
  // closed its socket.
  std::function<void()> on_done;
  std::function<void(const std::shared_ptr<Connection>&)> on_closed;
};

class Connection final : public std::enable_shared_from_this<Connection>, private Responder {
 public:
  Connection(Site& site, std::unique_ptr<Socket> socket);

  // Call one of these two first.
  void Serve();
  void Refuse(const Refusal& refusal);

  // Call this a few times a second.
  void CheckDeadlines();
  // Closes now if the connection is idle, and else after the current response.
  void CloseWhenIdle();
  void Close();

 private:
  enum class State {
    kIdle,     // between requests
    kReading,  // part of a request has come
    kWorking,  // the handler has it, and may be streaming
    kSending,  // the end of the response is in the outbox
    // All is sent, and what still comes is thrown away. Closing a socket with unread bytes would
    // reset the connection, and the client might never see why it was refused.
    kLingering,
    kClosed,
  };
  using Step = void (Connection::*)();

  // A callback for the loop, which keeps the connection alive and closes it if `step` throws.
  std::function<void()> Callback(Step step);

  void WatchInput();
  void OnReadable();
  void Receive();
  void Parse();
  void CountBody(size_t bytes);
  void Dispatch();

  void Respond(int status, std::string_view content_type, std::string_view body) override;
  void SendEvent(std::string_view data) override;
  void EndEvents() override;
  void Fail(std::string_view message) override;
  void RespondWithError(int status, std::string_view message);
  std::optional<std::string> ErrorBody(int status, std::string_view message) const;
  void StartStream();
  void EndResponse();

  void Send(std::string bytes);
  void Flush();
  void AfterResponse();
  void Drop();

  Site& site_;
  std::unique_ptr<Socket> socket_;
  State state_ = State::kIdle;
  bool had_request_ = false;
  bool is_last_request_ = false;

  std::string input_;  // received, and not yet parsed
  bool watching_input_ = false;
  std::optional<RequestReader> reader_;  // in kReading
  size_t counted_bytes_ = 0;             // our part of Site::receiving_bytes

  std::shared_ptr<Turn> turn_;  // in kWorking
  Framing framing_;
  bool streaming_ = false;
  Outbox outbox_;
  bool flush_is_due_ = false;

  // On the site's clock.
  double read_deadline_ = 0;              // for kIdle, kReading and kLingering
  std::optional<double> write_deadline_;  // while the socket takes no more
  double linger_limit_ = 0;               // when kLingering ends at the latest
};

}  // namespace chorus::http
