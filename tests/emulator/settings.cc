#include "tests/emulator/settings.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

std::string Text(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int64_t Number(const char* name, int64_t fallback, int64_t least, int64_t most) {
  const std::string text = Text(name);
  if (text.empty()) return fallback;
  int64_t value = 0;
  if (!absl::SimpleAtoi(text, &value) || value < least || value > most) {
    Fault(absl::StrCat(name, " is '", text, "'; give a number from ", least, " to ", most));
  }
  return value;
}

// As in CUDA, the list ends before its first invalid entry.
std::vector<int> VisibleDevices(int count) {
  std::vector<int> devices;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    devices.reserve(count);
    for (int i = 0; i < count; ++i) devices.push_back(i);
    return devices;
  }
  for (const std::string_view entry : absl::StrSplit(list, ',')) {
    int index = 0;
    if (!absl::SimpleAtoi(entry, &index) || index < 0 || index >= count) break;
    if (std::ranges::count(devices, index) > 0) return {};
    devices.push_back(index);
  }
  return devices;
}

Settings Read() {
  const std::string broken = Text("CHORUS_EMULATOR_BREAK");
  if (!broken.empty() && broken != "mma") {
    Fault(absl::StrCat("CHORUS_EMULATOR_BREAK is '", broken, "'; only mma can be broken"));
  }
  return {
      .seed = static_cast<uint64_t>(
          Number("CHORUS_EMULATOR_SEED", 1, 0, std::numeric_limits<int64_t>::max())),
      .devices = VisibleDevices(Number("CHORUS_EMULATOR_DEVICES", 4, 0, 64)),
      .memory_bytes = static_cast<size_t>(Number("CHORUS_EMULATOR_MEMORY_MB", 256, 1, 1 << 18))
                      << 20,
      .multiprocessors = static_cast<int>(Number("CHORUS_EMULATOR_MULTIPROCESSORS", 8, 1, 1024)),
      .capability = static_cast<int>(Number("CHORUS_EMULATOR_CAPABILITY", 80, 10, 999)),
      .break_mma = broken == "mma",
      .counted_time = Number("CHORUS_EMULATOR_COUNTED_TIME", 0, 0, 1) == 1,
      .library_faults =
          absl::StrSplit(Text("CHORUS_EMULATOR_LIBRARY_FAULT"), ',', absl::SkipEmpty()),
      .trace_file = Text("CHORUS_EMULATOR_TRACE"),
  };
}

}  // namespace

const Settings& GetSettings() {
  // The emulator's state is never destroyed: callers' static destructors may still free memory.
  static const Settings* const settings = new Settings(Read());
  return *settings;
}

}  // namespace chorus::emulator
