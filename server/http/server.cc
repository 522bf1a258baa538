#include "server/http/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <future>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "server/http/connection.h"
#include "server/http/listener.h"
#include "server/http/loop.h"
#include "util/catching.h"
#include "util/status.h"

namespace chorus::http {
namespace {

// How often deadlines are checked.
constexpr double kTickSeconds = 0.1;
// A flood of new connections leaves the loop to others after so many.
constexpr int kAcceptsAtOnce = 256;

// Raises the limit on open files as far as it goes, and returns it.
size_t RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

class LoopServer final : public Server {
 public:
  LoopServer(ServerOptions options, Handler handler)
      : site_{.options = std::move(options), .handler = std::move(handler)} {
    site_.on_done = [this] {
      --active_;
      NoticeIfDrained();
    };
    site_.on_closed = [this](const std::shared_ptr<Connection>& connection) {
      connections_.erase(connection);
    };
    const auto report = [this](const std::string& what) {
      if (site_.options.on_exception) site_.options.on_exception(what);
    };
    site_.loop = Loop::Start(report);
    offload_ = Loop::Start(
        [this, report](const std::string& what) { Post([report, what] { report(what); }); });

    // Some files are left to the rest of the process, and as many to connections that are closing.
    const size_t files = RaiseFileLimit();
    const size_t spare = std::min<size_t>(files / 8, 1024);
    max_active_ = std::min(site_.options.max_connections, files - 2 * spare);
    max_sockets_ = max_active_ + spare;
  }

  ~LoopServer() override {  // NOLINT(bugprone-exception-escape): only if memory runs out
    site_.loop->Stop();
    offload_->Stop();
    listener_.reset();
    while (!connections_.empty()) (*connections_.begin())->Close();
    offload_.reset();
    site_.loop.reset();
  }

  absl::Status Open() {
    ASSIGN_OR_RETURN(Listener listener, Listen(site_.options, *site_.loop));
    listener_ = std::move(listener.socket);
    url_ = std::move(listener.url);
    Post([this] { Tick(); });
    return absl::OkStatus();
  }

  std::string url() const override { return url_; }
  void Post(std::function<void()> work) override { site_.loop->Post(std::move(work)); }
  void Offload(std::function<void()> work) override { offload_->Post(std::move(work)); }

  void StopAccepting() override {
    Post([this] {
      if (!listener_) return;
      // Closing the port would reset the connections that wait in its queue.
      AcceptSome(max_sockets_);
      listener_.reset();
      for (const auto& connection : Connections()) connection->CloseWhenIdle();
      NoticeIfDrained();
    });
  }

  void Drain(double seconds) override {
    constexpr double kForEver = 1e9;  // and yet no overflow in nanoseconds
    StopAccepting();
    when_drained_.wait_for(std::chrono::duration<double>(std::min(seconds, kForEver)));
  }

 private:
  void Tick() {
    site_.loop->PostAfter(kTickSeconds, [this] { Tick(); });
    WatchListener();
    for (const auto& connection : Connections()) connection->CheckDeadlines();
  }

  void WatchListener() {
    if (!listener_ || watching_listener_) return;
    listener_->WhenReadable([this] {
      watching_listener_ = false;
      // With no room, the listener would be readable again at once. The next tick watches it.
      if (listener_ && AcceptSome(kAcceptsAtOnce)) WatchListener();
    });
    watching_listener_ = true;
  }

  // False if there is no room for another socket.
  bool AcceptSome(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      if (connections_.size() >= max_sockets_) return false;
      const int descriptor = AcceptFrom(*listener_);
      if (descriptor < 0 && errno == ECONNABORTED) continue;
      if (descriptor < 0) return errno == EAGAIN;
      std::unique_ptr<Socket> socket = site_.loop->Adopt(descriptor);
      if (!socket) return false;
      const auto connection = std::make_shared<Connection>(site_, std::move(socket));
      connections_.insert(connection);
      if (++active_ <= max_active_) {
        connection->Serve();
      } else {
        connection->Refuse({429, absl::StrCat("the server has reached its limit of ", max_active_,
                                              " connections; try again shortly")});
      }
    }
    return true;
  }

  // A copy, since a connection that closes leaves the set.
  std::vector<std::shared_ptr<Connection>> Connections() const {
    return {connections_.begin(), connections_.end()};
  }

  void NoticeIfDrained() {
    if (!listener_ && active_ == 0 && !std::exchange(is_drained_, true)) drained_.set_value();
  }

  Site site_;
  std::shared_ptr<Loop> offload_;
  std::string url_;
  size_t max_active_ = 0;
  size_t max_sockets_ = 0;
  std::promise<void> drained_;
  const std::shared_future<void> when_drained_ = drained_.get_future();

  // These belong to the loop's thread.
  std::unique_ptr<Socket> listener_;  // null once we have stopped accepting
  bool watching_listener_ = false;
  std::unordered_set<std::shared_ptr<Connection>> connections_;
  size_t active_ = 0;  // those that may still send something
  bool is_drained_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options, Handler handler) {
  if (!std::ranges::all_of(options.api_key, absl::ascii_isgraph)) {
    return Invalid(
        "the key in --api-key or CHORUS_API_KEY must be printable ASCII, without spaces or line "
        "breaks");
  }
  return Catching([&]() -> absl::StatusOr<std::unique_ptr<Server>> {
    auto server = std::make_unique<LoopServer>(std::move(options), std::move(handler));
    RETURN_IF_ERROR(server->Open());
    return server;
  });
}

}  // namespace chorus::http
