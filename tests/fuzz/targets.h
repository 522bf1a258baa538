// Feeds any bytes to each parser that we wrote, for libFuzzer and for a quick seeded test.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace chorus::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  std::string_view name;
  // Says whether the parser took the bytes. Aborts if it breaks a promise.
  bool (*run)(std::string_view bytes);
  Seeds (*seeds)();  // that it takes
};

std::span<const Target> Targets();

// Aborts unless a parser has kept its promise.
void Require(bool promise, std::string_view what);

}  // namespace chorus::fuzz
