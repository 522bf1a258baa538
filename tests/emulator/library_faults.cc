// Makes a library's stand-in fail, as a test asks.
#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {

bool Misbehaves(std::string_view library) {
  const std::vector<std::string>& faults = GetSettings().library_faults;
  if (faults.empty()) return false;
  const auto planted = [&](std::string_view kind) {
    return std::ranges::count(faults, absl::StrCat(kind, ":", library)) > 0;
  };
  if (planted("crash")) Fault(absl::StrCat("a planted crash in ", library));
  while (planted("hang")) std::this_thread::sleep_for(std::chrono::seconds(1));
  return planted("wrong");
}

}  // namespace chorus::emulator
