// Takes each HTTP request to the code for its path. It belongs to the HTTP server's thread.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/api/tokenize.h"
#include "server/control.h"
#include "server/service.h"

namespace chorus::server {

class Router {
 public:
  // All references outlive it. Requests may name the model by any of `model_names`, and responses
  // have the first.
  Router(http::Server& http, Service& service, const TaskTools& tools,
         std::vector<std::string> model_names, std::filesystem::path weights_root);

  void Handle(http::Request request, const Control::Reply& reply);

 private:
  using Reply = Control::Reply;
  // Gets the body. An error that it returns becomes the response. Otherwise it answers, now or
  // later.
  using Handler = std::function<absl::Status(std::string text, const Reply& reply)>;
  using MakeCall =
      std::function<absl::StatusOr<std::unique_ptr<Call>>(const Json&, const TaskTools&)>;
  using UseTokenizer = absl::StatusOr<std::string> (TokenizerApi::*)(const Json&) const;
  struct Route {
    bool takes_get = false;
    bool takes_post = false;
    Handler handler;
  };

  void AddPage(std::string_view path, std::function<void(http::Exchange&)> show);
  void AddCall(std::string_view path, MakeCall make);
  void AddTokenizer(std::string_view path, UseTokenizer use);
  void AddControl(std::string_view path, absl::Status (Control::*act)(const Json&, const Reply&));

  // Any thread may call it. kNotFound if the body names another model.
  absl::StatusOr<Json> ReadBody(std::string_view text) const;
  Json DescribeModel(const std::string& name) const;

  http::Server& http_;
  Service& service_;
  const TaskTools& tools_;
  const std::vector<std::string> model_names_;
  const int64_t started_;  // in seconds since 1970
  const TokenizerApi tokenizer_;
  Control control_;
  std::map<std::string, Route, std::less<>> routes_;
  size_t tokenizer_queue_bytes_ = 0;
};

}  // namespace chorus::server
