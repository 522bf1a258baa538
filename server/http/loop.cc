#include "server/http/loop.h"

#include <unistd.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

namespace chorus::http {
namespace {

namespace asio = boost::asio;
// Naming the executor spares the compiler Asio's type-erased one.
using Executor = asio::io_context::executor_type;
using Descriptor = asio::posix::basic_stream_descriptor<Executor>;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;

class AsioSocket : public Socket {
 public:
  explicit AsioSocket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  int descriptor() override { return descriptor_.native_handle(); }
  void WhenReadable(std::function<void()> callback) override {
    When(Descriptor::wait_read, std::move(callback));
  }
  void WhenWritable(std::function<void()> callback) override {
    When(Descriptor::wait_write, std::move(callback));
  }

 private:
  // After any other error the callback runs, and finds it when it uses the socket.
  void When(Descriptor::wait_type event, std::function<void()> callback) {
    descriptor_.async_wait(event,
                           [callback = std::move(callback)](boost::system::error_code error) {
                             if (error != asio::error::operation_aborted) callback();
                           });
  }

  Descriptor descriptor_;
};

class AsioLoop final : public Loop {
 public:
  explicit AsioLoop(std::function<void(const std::string&)> on_exception)
      : on_exception_(std::move(on_exception)), thread_([this] { Run(); }) {}
  ~AsioLoop() override { Stop(); }

  void Stop() override {
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

  void Post(std::function<void()> work) override { asio::post(context_, std::move(work)); }

  void PostAfter(double seconds, std::function<void()> work) override {
    const auto delay =
        std::chrono::duration_cast<Timer::duration>(std::chrono::duration<double>(seconds));
    auto timer = std::make_shared<Timer>(context_.get_executor(), delay);
    timer->async_wait([timer, work = std::move(work)](boost::system::error_code) { work(); });
  }

  std::unique_ptr<Socket> Adopt(int descriptor) override {
    Descriptor watched(context_.get_executor());
    boost::system::error_code error;
    watched.assign(descriptor, error);  // NOLINT(bugprone-unused-return-value): it is `error`
    if (!error) return std::make_unique<AsioSocket>(std::move(watched));
    close(descriptor);
    return nullptr;
  }

 private:
  void Run() {
    const auto even_without_work = asio::make_work_guard(context_);
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (...) {
        Report();
      }
    }
  }

  void Report() {
    try {
      on_exception_(DescribeException());
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell
    }
  }

  const std::function<void(const std::string&)> on_exception_;
  asio::io_context context_;
  std::thread thread_;
};

}  // namespace

std::shared_ptr<Loop> Loop::Start(std::function<void(const std::string&)> on_exception) {
  return std::make_shared<AsioLoop>(std::move(on_exception));
}

std::string DescribeException() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception of an unknown type";
  }
}

}  // namespace chorus::http
