#include "server/http/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"

namespace chorus::http {
namespace {

// Also how much is read ahead of the request that is being answered.
constexpr size_t kReadBytes = size_t{64} << 10;
// A body that arrives at least this fast has no deadline, however long it is.
constexpr double kMinBodyBytesPerSecond = 64 << 10;
// After this much silence, a client is taken to have finished sending.
constexpr double kLingerSeconds = 2;

bool HasHungUp(int descriptor) {
  pollfd watched{.fd = descriptor, .events = POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace

Connection::Connection(Site& site, std::unique_ptr<Socket> socket)
    : site_(site),
      socket_(std::move(socket)),
      read_deadline_(site.clock.seconds() + site.options.client_timeout_seconds) {}

void Connection::Serve() { WatchInput(); }

void Connection::Refuse(const Refusal& refusal) {
  framing_ = reader_ ? reader_->framing() : Framing{};
  // We can no longer tell where the next request would begin.
  is_last_request_ = true;
  reader_.reset();
  CountBody(0);
  std::string().swap(input_);
  RespondWithError(refusal.status, refusal.message);
}

void Connection::CheckDeadlines() {
  const double now = site_.clock.seconds();
  // It is not the client's fault if the loop was too busy to read what it sent.
  if ((state_ == State::kIdle || state_ == State::kReading) && now > read_deadline_) Receive();
  if (state_ == State::kClosed) return;
  if (write_deadline_ && now > *write_deadline_) return Drop();
  if (state_ == State::kWorking) {
    // With too much read ahead we have stopped reading, and so would miss the end of the input.
    if (!watching_input_ && HasHungUp(socket_->descriptor())) Close();
    return;
  }
  if (state_ == State::kSending || now <= read_deadline_) return;
  if (state_ == State::kLingering || (state_ == State::kIdle && had_request_)) return Close();
  Refuse({408, absl::StrCat("the request arrived too slowly; the limit is ",
                            site_.options.client_timeout_seconds, " seconds")});
}

void Connection::CloseWhenIdle() {
  is_last_request_ = true;
  // A request may be waiting in the socket.
  if (state_ == State::kIdle) Receive();
  if (state_ == State::kIdle) Close();
}

void Connection::Close() {
  if (state_ == State::kClosed) return;
  const std::shared_ptr<Connection> self = shared_from_this();
  const bool was_done = std::exchange(state_, State::kClosed) == State::kLingering;
  socket_.reset();
  CountBody(0);
  if (!was_done) site_.on_done();
  site_.on_closed(self);
  if (turn_) Disconnect(std::exchange(turn_, nullptr));
}

std::function<void()> Connection::Callback(Step step) {
  return [self = shared_from_this(), step] {
    if (self->state_ == State::kClosed) return;
    try {
      (*self.*step)();
    } catch (...) {
      self->Close();
      throw;
    }
  };
}

// We read even while the handler works, as that is how a client's going away shows.
void Connection::WatchInput() {
  if (state_ == State::kClosed || watching_input_ || input_.size() >= kReadBytes) return;
  socket_->WhenReadable(Callback(&Connection::OnReadable));
  watching_input_ = true;
}

void Connection::OnReadable() {
  watching_input_ = false;
  Receive();
}

void Connection::Receive() {
  char buffer[kReadBytes];
  const ssize_t count = recv(socket_->descriptor(), buffer, sizeof buffer, 0);
  if (count < 0) return errno == EAGAIN || errno == EINTR ? WatchInput() : Close();
  if (count == 0) {
    // A client that has only closed its sending half can still read a response that is ready.
    if (state_ != State::kSending) Close();
    return;
  }
  if (state_ == State::kLingering) {
    read_deadline_ = std::min(site_.clock.seconds() + kLingerSeconds, linger_limit_);
  } else {
    input_.append(buffer, count);
    if (state_ == State::kIdle || state_ == State::kReading) Parse();
  }
  WatchInput();
}

void Connection::Parse() {
  const double latest_deadline = site_.clock.seconds() + site_.options.client_timeout_seconds;
  if (state_ == State::kIdle) {
    // Some clients follow a body with a line break.
    input_.erase(0, input_.find_first_not_of("\r\n"));
    if (input_.empty()) return;
    reader_.emplace(site_.options);
    state_ = State::kReading;
    read_deadline_ = latest_deadline;
  }
  std::string_view rest = input_;
  const RequestReader::Progress progress = reader_->Read(rest);
  std::string(rest).swap(input_);  // unlike erase(), this frees the memory
  switch (progress) {
    case RequestReader::Progress::kDone:
      return Dispatch();
    case RequestReader::Progress::kRefused:
      return Refuse(Refusal(reader_->refusal()));
    case RequestReader::Progress::kNeedsContinue:
      return Send(std::string(kContinueResponse));
    case RequestReader::Progress::kNeedsMore:
      break;
  }
  const size_t new_bytes = reader_->body_bytes() - counted_bytes_;
  read_deadline_ = std::min(read_deadline_ + new_bytes / kMinBodyBytesPerSecond, latest_deadline);
  CountBody(reader_->body_bytes());
  // One body of the largest size must always fit.
  const size_t limit = std::max(site_.options.max_receiving_bytes, site_.options.max_body_bytes);
  if (new_bytes > 0 && site_.receiving_bytes > limit) {
    Refuse({429, absl::StrCat("the bodies that the server is receiving have reached its limit of ",
                              limit, " bytes; try again shortly")});
  }
}

void Connection::CountBody(size_t bytes) {
  site_.receiving_bytes += bytes - std::exchange(counted_bytes_, bytes);
}

void Connection::Dispatch() {
  framing_ = reader_->framing();
  Request request = reader_->TakeRequest();
  reader_.reset();
  CountBody(0);
  had_request_ = true;
  state_ = State::kWorking;
  turn_ = std::make_shared<Turn>(Turn{.loop = site_.loop, .responder = this});
  try {
    site_.handler(std::move(request), MakeExchange(turn_));
  } catch (...) {
    const std::string what = DescribeException();
    if (turn_) Fail(absl::StrCat("the server failed on this request: ", what));
    if (site_.options.on_exception) site_.options.on_exception(what);
  }
}

void Connection::Respond(int status, std::string_view content_type, std::string_view body) {
  if (streaming_) {
    Send(FormatEvent(framing_, body));
    return EndEvents();
  }
  if (is_last_request_) framing_.keep_alive = false;
  Send(FormatResponse(framing_, status, content_type, body));
  EndResponse();
  if (site_.options.on_response) site_.options.on_response(status);
}

void Connection::SendEvent(std::string_view data) {
  // Checked first, so that a single event may have any size.
  if (outbox_.size() > site_.options.max_unsent_bytes) return Drop();
  StartStream();
  Send(FormatEvent(framing_, data));
}

void Connection::EndEvents() {
  StartStream();
  Send(FormatStreamEnd(framing_));
  EndResponse();
}

void Connection::Fail(std::string_view message) {
  const std::shared_ptr<Turn> turn = turn_;
  if (streaming_) {
    // The stream gets no proper end, so that no client takes it for complete.
    is_last_request_ = true;
    Send(FormatEvent(framing_, ErrorBody(500, message).value_or(std::string(message))));
    EndResponse();
  } else {
    RespondWithError(500, message);
  }
  Disconnect(turn);
}

void Connection::RespondWithError(int status, std::string_view message) {
  const std::optional<std::string> json = ErrorBody(status, message);
  if (json) return Respond(status, "application/json", *json);
  Respond(status, "text/plain", message);
}

std::optional<std::string> Connection::ErrorBody(int status, std::string_view message) const {
  try {
    return site_.options.error_body(status, message);
  } catch (...) {
    // There is no such function, or an exception's message is not the UTF-8 that JSON needs.
    return std::nullopt;
  }
}

void Connection::StartStream() {
  if (streaming_) return;
  // Without chunks, only closing the connection can end a stream.
  if (is_last_request_ || !framing_.http11) framing_.keep_alive = false;
  Send(FormatStreamStart(framing_));
  streaming_ = true;
  if (site_.options.on_response) site_.options.on_response(200);
}

void Connection::EndResponse() {
  state_ = State::kSending;
  streaming_ = false;
  if (turn_) std::exchange(turn_, nullptr)->responder = nullptr;
}

// The write comes later, so that all the events of one turn of the loop share it.
void Connection::Send(std::string bytes) {
  if (!flush_is_due_) {
    site_.loop->Post(Callback(&Connection::Flush));
    flush_is_due_ = true;
  }
  outbox_.Add(std::move(bytes));
}

void Connection::Flush() {
  const std::optional<size_t> written = outbox_.WriteTo(socket_->descriptor());
  if (!written) return Close();
  if (outbox_.size() > 0) {
    if (*written > 0 || !write_deadline_) {
      write_deadline_ = site_.clock.seconds() + site_.options.client_timeout_seconds;
    }
    return socket_->WhenWritable(Callback(&Connection::Flush));
  }
  write_deadline_.reset();
  flush_is_due_ = false;
  if (state_ == State::kSending) AfterResponse();
}

void Connection::AfterResponse() {
  const double now = site_.clock.seconds();
  if (framing_.keep_alive && !is_last_request_) {
    state_ = State::kIdle;
    read_deadline_ = now + site_.options.idle_timeout_seconds;
    Parse();
  } else {
    shutdown(socket_->descriptor(), SHUT_WR);
    std::string().swap(input_);
    state_ = State::kLingering;
    read_deadline_ = now + kLingerSeconds;
    linger_limit_ = read_deadline_ + site_.options.client_timeout_seconds;
    site_.on_done();
  }
  WatchInput();
}

// Closes with a reset, or the kernel would keep trying to deliver what the client does not read.
void Connection::Drop() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket_->descriptor(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  Close();
}

}  // namespace chorus::http
