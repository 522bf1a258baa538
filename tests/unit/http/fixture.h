// A server on loopback with a few paths, whose exchanges a test can answer by itself.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/http/server.h"
#include "tests/support/matchers.h"
#include "tests/unit/http/client.h"

namespace chorus::http {

template <typename T>
class Mailbox {
 public:
  void Put(T value) {
    const std::lock_guard lock(mutex_);
    values_.push_back(std::move(value));
    changed_.notify_all();
  }
  T Take() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, std::chrono::minutes(1), [&] { return !values_.empty(); })) {
      throw std::runtime_error("nothing came");
    }
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }
  bool empty() {
    const std::lock_guard lock(mutex_);
    return values_.empty();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> values_;
};

class HttpTest : public ::testing::Test {
 protected:
  HttpTest() {
    options.port = 0;
    options.error_body = [](int status, std::string_view message) {
      return absl::StrCat("error ", status, ": ", message);
    };
    options.on_exception = [this](std::string_view what) { exceptions.Put(std::string(what)); };
  }

  absl::StatusOr<std::unique_ptr<Server>> TryStart() {
    return Server::Start(options, std::bind_front(&HttpTest::Handle, this));
  }

  // Starts the server when it is first needed, so that a test can set `options` before.
  Server& server() {
    if (!running) running = TryStart().value();
    return *running;
  }
  std::string url() { return server().url(); }
  Reply Ask(std::string_view request) { return Client(url()).Ask(request); }

  void OnLoop(const std::function<void()>& work) {
    const auto done = std::make_shared<std::promise<void>>();
    server().Post([&work, done] {
      work();
      done->set_value();
    });
    done->get_future().wait();
  }

  // The server sees the connection only when all of `bytes` are there, however short its timeout.
  void ConnectWith(Client& client, std::string_view bytes) {
    OnLoop([&] { EXPECT_TRUE(client.Connect() && client.Send(bytes)); });
  }

  void Handle(const Request& request, const std::shared_ptr<Exchange>& exchange) {
    if (request.path.starts_with("/hold")) {
      exchange->OnDisconnect([this, path = request.path] { disconnects.Put(path); });
      held.Put(exchange);
    } else if (request.path == "/events") {
      exchange->SendEvent("one");
      exchange->SendEvent("two\nlines");
      exchange->EndEvents();
    } else if (request.path == "/throw") {
      throw std::runtime_error("out of luck");
    } else if (request.path != "/forget") {
      exchange->Respond(200, "text/plain",
                        absl::StrCat(request.method, " ", request.path, " ", request.body));
    }
  }

  ServerOptions options;
  Mailbox<std::shared_ptr<Exchange>> held;
  Mailbox<std::string> disconnects;
  Mailbox<std::string> exceptions;
  std::unique_ptr<Server> running;
};

}  // namespace chorus::http
