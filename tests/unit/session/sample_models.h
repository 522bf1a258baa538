// The tiny models of tests/samples/, and the devices on which a test can load them.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <tuple>
#include <vector>

namespace chorus {

// A dense model, or one with experts and recurrent layers.
inline const std::string kLlama = CHORUS_TESTS_FOLDER "/samples/megatron/llama_tp2_pp2/hf";
inline const std::string kHybrid = CHORUS_TESTS_FOLDER "/samples/megatron/qwen3_5_moe_tp2/hf";

// As --device names them. The GPU is the emulator's.
inline std::vector<std::string> TestDevices() {
  std::vector<std::string> devices = {"cpu"};
  if (CHORUS_HAS_CUDA) devices.emplace_back("cuda");
  return devices;
}

using DeviceAndModel = std::tuple<std::string, std::string>;

inline auto AllDevicesAndModels() {
  return testing::Combine(testing::ValuesIn(TestDevices()), testing::Values(kLlama, kHybrid));
}

inline std::string NameOfCase(const testing::TestParamInfo<DeviceAndModel>& info) {
  return std::get<0>(info.param) + (std::get<1>(info.param) == kLlama ? "_llama" : "_hybrid");
}

}  // namespace chorus
