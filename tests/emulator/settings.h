// The emulator's environment variables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace chorus::emulator {

struct Settings {
  uint64_t seed;
  // The physical index of each visible device.
  std::vector<int> devices;
  size_t memory_bytes;
  int multiprocessors;
  // 10 * major + minor.
  int capability;
  bool break_mma;
  // An event's time is a count of the work so far, not the host's.
  bool counted_time;
  // Each is KIND:LIBRARY.
  std::vector<std::string> library_faults;
  std::string trace_file;
};

// Reads the environment at the first call, and faults on a bad value.
const Settings& GetSettings();

}  // namespace chorus::emulator
