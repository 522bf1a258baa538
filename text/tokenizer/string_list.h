// Many short strings in one buffer, at four bytes of overhead each.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace chorus::tokenization {

// Holds under 4 GiB. Views survive a move of the list, but not a later Add.
class StringList {
 public:
  void Add(std::string_view text) {
    bytes_.insert(bytes_.end(), text.begin(), text.end());
    ends_.push_back(bytes_.size());
  }

  size_t size() const { return ends_.size(); }

  std::string_view operator[](size_t index) const {
    const size_t begin = index == 0 ? 0 : ends_[index - 1];
    return {bytes_.data() + begin, ends_[index] - begin};
  }

 private:
  std::vector<char> bytes_;
  std::vector<uint32_t> ends_;
};

}  // namespace chorus::tokenization
