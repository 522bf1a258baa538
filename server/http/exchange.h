// Ties a handler's Exchange to a connection, although either may be destroyed first.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "server/http/loop.h"
#include "server/http/server.h"

namespace chorus::http {

// Writes the response to one request.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void Respond(int status, std::string_view content_type, std::string_view body) = 0;
  virtual void SendEvent(std::string_view data) = 0;
  virtual void EndEvents() = 0;
  // The handler will never answer.
  virtual void Fail(std::string_view message) = 0;
};

// What the two sides share.
struct Turn {
  std::weak_ptr<Loop> loop;
  Responder* responder = nullptr;  // null once the response is complete, or the client has gone
  bool answered = false;           // the handler has called Respond or EndEvents
  std::function<void()> on_disconnect;
};

std::shared_ptr<Exchange> MakeExchange(std::shared_ptr<Turn> turn);

// Cuts the handler off from its client, and has the loop tell it so.
void Disconnect(const std::shared_ptr<Turn>& turn);

}  // namespace chorus::http
