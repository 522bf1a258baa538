// Reads Python's pickle format as plain data, importing and calling nothing.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace chorus {

inline constexpr int64_t kMaxPickleBytes = int64_t{1} << 30;

// Values may share others and form cycles, so code that walks them must bound its own depth.
// Looking up what isn't there gives None, which lets look-ups be chained.
struct PyValue {
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInt,
    kFloat,
    kText,
    kBytes,
    kList,       // also a tuple or a set
    kDict,       // `items` are keys and values in turn
    kGlobal,     // `text` is a class's or function's name, without its module
    kObject,     // the record of a call of `text`; `items` are what was put into the result
    kReference,  // a persistent id, which is in `arguments`
  };

  static const PyValue& None();

  const PyValue& operator[](size_t index) const;
  // A dict's entry, or an object's entry or attribute. Takes time linear in their number.
  const PyValue& Get(std::string_view key) const;
  std::string_view Text() const { return kind == Kind::kText ? text : ""; }
  // A whole number from 0 to 2^60.
  std::optional<int64_t> Count() const;
  // Up to 8 counts, from a tuple or a torch.Size.
  std::optional<std::vector<int64_t>> Counts() const;

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  std::vector<const PyValue*> items;
  const PyValue* arguments = nullptr;  // set for every object and reference
  const PyValue* state = nullptr;
};

// Owns the values of one pickle of protocol 2 to 5.
class Pickle {
 public:
  // Other bytes may follow the pickle. The error is OutOfRange if `bytes` end before it does.
  static absl::StatusOr<std::unique_ptr<Pickle>> Parse(std::string bytes);

  const PyValue& root() const { return *root_; }
  const std::deque<PyValue>& values() const { return values_; }
  int64_t size() const { return size_; }  // in bytes

 private:
  std::string bytes_;
  std::deque<PyValue> values_;  // flat, so that no depth of nesting makes their destruction recurse
  const PyValue* root_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace chorus
