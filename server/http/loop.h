// A thread that runs callbacks: posted ones, timed ones, and those that wait for a socket.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace chorus::http {

// A non-blocking socket, for the loop's thread only. Destroying it closes it, and must come before
// the loop is destroyed.
class Socket {
 public:
  virtual ~Socket() = default;

  virtual int descriptor() = 0;
  // Each runs `callback` once. One that was already due still runs after the socket is destroyed.
  virtual void WhenReadable(std::function<void()> callback) = 0;
  virtual void WhenWritable(std::function<void()> callback) = 0;
};

class Loop {
 public:
  // The loop outlives an exception from a callback, and tells `on_exception` of it.
  static std::shared_ptr<Loop> Start(std::function<void(const std::string&)> on_exception);
  // Calls Stop, and drops the callbacks that have not run.
  virtual ~Loop() = default;

  // Waits for the callback that is running, and runs no more. Not for the loop's thread.
  virtual void Stop() = 0;
  // Any thread may call these.
  virtual void Post(std::function<void()> work) = 0;
  virtual void PostAfter(double seconds, std::function<void()> work) = 0;
  // Takes over `descriptor`. Null if the system cannot watch it, in which case it is closed.
  virtual std::unique_ptr<Socket> Adopt(int descriptor) = 0;
};

// The message of the exception that is being handled.
std::string DescribeException();

}  // namespace chorus::http
