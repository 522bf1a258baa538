#include "server/http/exchange.h"

#include <string>
#include <utility>

namespace chorus::http {
namespace {

class TurnExchange : public Exchange {
 public:
  explicit TurnExchange(std::shared_ptr<Turn> turn) : turn_(std::move(turn)) {}

  // This may run on any thread, and after the server has ended.
  ~TurnExchange() override {
    if (turn_->answered) return;
    const std::shared_ptr<Loop> loop = turn_->loop.lock();
    if (!loop) return;
    try {
      loop->Post([turn = turn_] {
        turn->on_disconnect = nullptr;
        if (turn->responder) turn->responder->Fail("the server dropped the request unanswered");
      });
    } catch (...) {  // NOLINT(bugprone-empty-catch): without memory, the client has to give up
    }
  }

  void Respond(int status, std::string_view content_type, std::string body) override {
    if (turn_->responder) turn_->responder->Respond(status, content_type, body);
    MarkAnswered();
  }

  void SendEvent(std::string_view data) override {
    if (turn_->responder) turn_->responder->SendEvent(data);
  }

  void EndEvents() override {
    if (turn_->responder) turn_->responder->EndEvents();
    MarkAnswered();
  }

  void OnDisconnect(std::function<void()> callback) override {
    if (turn_->answered) return;
    turn_->on_disconnect = std::move(callback);
    if (!turn_->responder) Disconnect(turn_);
  }

 private:
  void MarkAnswered() {
    turn_->answered = true;
    // The callback may be the last owner of this exchange, so it is destroyed last.
    const std::function<void()> callback = std::exchange(turn_->on_disconnect, nullptr);
  }

  const std::shared_ptr<Turn> turn_;
};

}  // namespace

std::shared_ptr<Exchange> MakeExchange(std::shared_ptr<Turn> turn) {
  return std::make_shared<TurnExchange>(std::move(turn));
}

void Disconnect(const std::shared_ptr<Turn>& turn) {
  turn->responder = nullptr;
  std::function<void()> callback = std::exchange(turn->on_disconnect, nullptr);
  const std::shared_ptr<Loop> loop = turn->loop.lock();
  if (!callback || !loop) return;
  loop->Post([turn, callback = std::move(callback)] {
    if (!turn->answered) callback();
  });
}

}  // namespace chorus::http
