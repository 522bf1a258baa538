// --html: one page, with no script or link, that shades each token by its loss.
#pragma once

#include <filesystem>
#include <string>

#include "data/options.h"
#include "util/console.h"

namespace chorus {

// Browsers slow down beyond this. Later tokens are left out.
inline constexpr int64_t kMaxTokensOnPage = 100'000;

// A later run recognises the page as ours by this prefix.
inline constexpr std::string_view kPageStart = R"(<!DOCTYPE html>
<meta charset="utf-8">
<meta name="generator" content="chorus score">
)";

class HtmlPage {
 public:
  // `path` is `name` with symlinks resolved. `output` must outlive the page.
  HtmlPage(std::string name, std::filesystem::path path, const OutputOptions& output)
      : name_(std::move(name)), path_(std::move(path)), output_(output) {}

  // Add takes one output row, and AddFile all rows of a finished output.
  void Add(std::string_view row);
  absl::Status AddFile(const std::filesystem::path& output, Console& console);

  absl::Status Write(Console& console) const;

 private:
  std::string name_;
  std::filesystem::path path_;
  const OutputOptions& output_;
  std::string body_;
  int64_t room_ = kMaxTokensOnPage;  // below 0 once something is left out
};

}  // namespace chorus
