// The endpoints with which a trainer steers the server. They follow SGLang's.
#pragma once

#include <filesystem>
#include <memory>

#include "server/service.h"

namespace chorus::server {

class Control {
 public:
  using Reply = std::shared_ptr<http::Exchange>;

  // `weights_root` is canonical, or empty if weights may not be reloaded.
  Control(Service& service, std::filesystem::path weights_root, Console& console)
      : service_(service), weights_root_(std::move(weights_root)), console_(console) {}

  // Each answers now or later, unless it returns an error in the body.
  absl::Status UpdateWeights(const Json& body, const Reply& reply);
  absl::Status Pause(const Json& body, const Reply& reply);
  absl::Status Continue(const Json& body, const Reply& reply);
  absl::Status Abort(const Json& body, const Reply& reply);
  absl::Status ReleaseMemory(const Json& body, const Reply& reply);
  absl::Status ResumeMemory(const Json& body, const Reply& reply);
  absl::Status ResetPrefixCache(const Json& body, const Reply& reply);

 private:
  absl::StatusOr<std::filesystem::path> FindWeights(const std::string& given) const;
  absl::Status MoveMemory(UpkeepRequest::Kind kind, const Json& body, const Reply& reply);

  Service& service_;
  const std::filesystem::path weights_root_;
  Console& console_;
};

}  // namespace chorus::server
