#include "models/checkpoint/safetensors.h"

#include <random>

#include "tests/support/matchers.h"

namespace chorus {
namespace {

// A file whose data is the floats 0, 1, 2, ...
std::string FileWith(const std::string& header, int floats) {
  const uint64_t length = header.size();
  std::string bytes = std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
  for (int i = 0; i < floats; ++i) {
    const auto value = static_cast<float>(i);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  return bytes;
}

constexpr const char* kHeader = R"({"__metadata__":{"format":"pt"},)"
                                R"("w":{"dtype":"F32","shape":[3,4],"data_offsets":[0,48]},)"
                                R"("i":{"dtype":"I32","shape":[2],"data_offsets":[48,56]}})";

class SafetensorsTest : public ::testing::Test {
 protected:
  auto Open(const std::string& bytes) {
    folder_.Write("model.safetensors", bytes);
    return OpenSafetensors(folder_.path());
  }

  ScratchFolder folder_;  // NOLINT(readability-identifier-naming)
};

TEST_F(SafetensorsTest, ReadsABlockOfAMatrix) {
  const auto checkpoint = Open(FileWith(kHeader, 14));
  ASSERT_OK(checkpoint);
  std::vector<float> values(4);
  ASSERT_OK((*checkpoint)->Read("w", {1, 3}, {2, 4}, std::as_writable_bytes(std::span(values))));
  EXPECT_THAT(values, ::testing::ElementsAre(6, 7, 10, 11));
  EXPECT_ERROR((*checkpoint)->Describe("i"), "tensor i is I32");
  EXPECT_ERROR((*checkpoint)->Describe("x"), "tensor x is missing");
}

TEST_F(SafetensorsTest, RefusesEveryTruncation) {
  const std::string whole = FileWith(kHeader, 14);
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_ERROR(Open(whole.substr(0, size)), "truncated");
}

TEST_F(SafetensorsTest, NamesOtherDamage) {
  EXPECT_ERROR(Open("version https://git-lfs.github.com/spec/v1\n"), "Git LFS");
  EXPECT_ERROR(
      Open(FileWith(R"({"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})",
                    0)),
      "shape does not match");
  EXPECT_ERROR(Open(FileWith(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                             R"("b":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})",
                             2)),
               "overlap");
}

TEST_F(SafetensorsTest, AnIndexCannotLeaveItsFolder) {
  folder_.Write("model.safetensors.index.json", R"({"weight_map": {"w": "../other.safetensors"}})");
  EXPECT_ERROR(OpenSafetensors(folder_.path()), "not a file of this folder");
}

TEST_F(SafetensorsTest, WhateverADamagedHeaderDescribesCanBeRead) {
  std::mt19937 random(9);
  const std::string alphabet = "0123456789-[]{},:\"eF";
  int readable = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = FileWith(kHeader, 14);
    bytes[random() % (bytes.size() - 56)] = alphabet[random() % alphabet.size()];
    const auto checkpoint = Open(bytes);
    const auto stored = checkpoint.ok() ? (*checkpoint)->Describe("w") : checkpoint.status();
    if (!stored.ok() || stored->shape.size() != 2) continue;
    std::vector<std::byte> values(stored->shape[0] * stored->shape[1] * SizeOf(stored->dtype));
    ASSERT_OK((*checkpoint)->Read("w", {0, stored->shape[0]}, {0, stored->shape[1]}, values));
    ++readable;
  }
  EXPECT_GT(readable, 100);
}

}  // namespace
}  // namespace chorus
