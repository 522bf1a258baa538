// Runs FetchModel for the Python tests, and prints each event as a line of JSON.
//   hub_fetch ID [--revision NAME] [--token TOKEN] [--no-weights] [--refuse]

#include <iostream>
#include <mutex>
#include <span>

#include "hub/hub.h"
#include "util/json.h"

namespace {

void Print(std::string_view event, std::string_view text) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::cout << "[" << chorus::QuoteJson(event) << ", " << chorus::QuoteJson(text) << "]\n"
            << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  const std::span args(argv, argc);
  chorus::HubRequest request;
  bool refuse = false;
  for (size_t i = 1; i < args.size(); ++i) {
    const std::string_view arg = args[i];
    if (arg == "--revision" && i + 1 < args.size()) {
      request.revision = args[++i];
    } else if (arg == "--token" && i + 1 < args.size()) {
      request.token = args[++i];
    } else if (arg == "--no-weights") {
      request.weights = false;
    } else if (arg == "--refuse") {
      refuse = true;
    } else {
      request.repo_id = arg;
    }
  }
  request.on_notice = [](std::string_view message) { Print("notice", message); };
  request.on_progress = [](std::string_view file, uint64_t done, uint64_t total) {
    Print("progress", std::to_string(done) + " " + std::to_string(total) + " " + std::string(file));
  };
  request.before_weights = [&](const std::filesystem::path& snapshot) {
    Print("before_weights", snapshot.string());
    return refuse ? absl::UnimplementedError("refused") : absl::OkStatus();
  };

  const absl::StatusOr<std::filesystem::path> snapshot = chorus::FetchModel(request);
  if (!snapshot.ok()) {
    Print("error", snapshot.status().message());
    return 1;
  }
  Print("snapshot", snapshot->string());
}
