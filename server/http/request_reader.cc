#include "server/http/request_reader.h"

#include <boost/beast/http/error.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "util/percent.h"

namespace chorus::http {
namespace {

namespace beast_http = boost::beast::http;

// Beast's own string body would allocate whatever Content-Length announces.
struct GrowingBody {
  using value_type = std::string;

  class reader : public beast_http::string_body::reader {  // NOLINT(readability-identifier-naming)
   public:
    using beast_http::string_body::reader::reader;
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Beast calls it statically
    void init(const boost::optional<uint64_t>& /*length*/, boost::beast::error_code& error) {
      error = {};
    }
  };
};

std::string_view StdView(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string_view PathOf(boost::beast::string_view target) {
  return StdView(target.substr(0, target.find('?')));
}

Refusal BodyTooLarge(size_t limit) {
  return {413, absl::StrCat("the request's body is larger than the limit of ", limit, " bytes")};
}

Refusal HeaderTooLarge() {
  return {431, absl::StrCat("the request's header is larger than the limit of ", kMaxHeaderBytes,
                            " bytes")};
}

// Refuses a field that asks for something which we don't do.
std::optional<Refusal> CheckField(const Field& field) {
  const auto is_other_than = [&](std::string_view name, std::string_view value) {
    return absl::EqualsIgnoreCase(field.name, name) && !absl::EqualsIgnoreCase(field.value, value);
  };
  if (is_other_than("Content-Encoding", "identity") ||
      is_other_than("Transfer-Encoding", "chunked")) {
    return Refusal{415, "compressed or otherwise encoded request bodies are not supported"};
  }
  if (is_other_than("Expect", "100-continue")) {
    return Refusal{417, "the Expect header can only be 100-continue"};
  }
  return std::nullopt;
}

}  // namespace

class RequestReader::Parser : public beast_http::request_parser<GrowingBody> {};

RequestReader::RequestReader(const ServerOptions& options)
    : options_(options), parser_(std::make_unique<Parser>()) {
  parser_->header_limit(kMaxHeaderBytes);
  // The real limit is set once the guard has passed the request, so that a stranger learns nothing.
  parser_->body_limit(std::numeric_limits<uint64_t>::max());
}

RequestReader::~RequestReader() = default;

RequestReader::Progress RequestReader::Read(std::string_view& bytes) {
  while (!parser_->is_done()) {
    if (bytes.empty()) return Progress::kNeedsMore;
    const bool had_head = parser_->is_header_done();
    boost::beast::error_code error;
    bytes.remove_prefix(parser_->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error));
    if (error == beast_http::error::need_more) {
      // Not every release of Beast limits the line that begins a chunk.
      return bytes.size() > kMaxHeaderBytes ? Refuse(HeaderTooLarge()) : Progress::kNeedsMore;
    }
    if (error == beast_http::error::header_limit) return Refuse(HeaderTooLarge());
    if (error == beast_http::error::body_limit) {
      return Refuse(BodyTooLarge(options_.max_body_bytes));
    }
    if (error) return Refuse({400, absl::StrCat("this is not valid HTTP/1.1: ", error.message())});

    if (had_head || !parser_->is_header_done()) continue;
    if (std::optional<Refusal> refusal = CheckHead()) return Refuse(*std::move(refusal));
    parser_->body_limit(options_.max_body_bytes);
    if (!parser_->is_done() && bytes.empty() && framing().http11 &&
        parser_->get().count(beast_http::field::expect) > 0) {
      return Progress::kNeedsContinue;
    }
  }
  return Progress::kDone;
}

std::optional<Refusal> RequestReader::CheckHead() const {
  const auto& message = parser_->get();
  Head head{.method = StdView(message.method_string()),
            .path = PathOf(message.target()),
            .has_body = !parser_->is_done()};
  for (const auto& field : message) {
    head.fields.push_back({StdView(field.name_string()), StdView(field.value())});
  }
  if (!head.path.starts_with('/')) return Refusal{400, "the request's path must begin with /"};
  const size_t hosts = message.count(beast_http::field::host);
  if (hosts > 1 || (hosts == 0 && framing().http11)) {
    return Refusal{400, "the request must have exactly one Host header"};
  }
  if (std::optional<Refusal> refusal = Guard(head, options_.api_key)) return refusal;
  for (const Field& field : head.fields) {
    if (std::optional<Refusal> refusal = CheckField(field)) return refusal;
  }
  if (parser_->content_length().value_or(0) > options_.max_body_bytes) {
    return BodyTooLarge(options_.max_body_bytes);
  }
  return std::nullopt;
}

RequestReader::Progress RequestReader::Refuse(Refusal refusal) {
  refusal_ = std::move(refusal);
  return Progress::kRefused;
}

size_t RequestReader::body_bytes() const { return parser_->get().body().size(); }

Framing RequestReader::framing() const {
  return {.http11 = parser_->get().version() >= 11,
          .head_only = parser_->get().method() == beast_http::verb::head,
          .keep_alive = parser_->is_done() && parser_->keep_alive()};
}

Request RequestReader::TakeRequest() {
  auto& message = parser_->get();
  return {.method = std::string(StdView(message.method_string())),
          // Clients write the slash in a model's name as %2F.
          .path = DecodePercents(PathOf(message.target())),
          .body = std::move(message.body())};
}

}  // namespace chorus::http
