// A Python value as templates see it: immutable, and cheap to copy and to slice.
//
// Values cannot form an ownership cycle: a container is complete before anything refers to it, and
// the one mutable kind, the namespace, belongs to the render and not to the values that name it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/jinja/budget.h"

namespace chorus::jinja {

// Values stay below 2^64 in magnitude, apart from Kind::kLongInt. The width leaves room to
// compute first and check afterwards.
using Integer = __int128;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kLongInt,  // beyond 64 bits, so it has text() and can only be printed
  kString,
  // These have items().
  kList,
  kTuple,
  kRange,
  kDictKeys,
  kDictValues,
  kDictItems,
  // These have object<T>().
  kDict,
  kNamespace,
  kGenerator,
  kLoop,
  kFunction,
  kMacro,
};

class Dict;

class Value {
 public:
  Value() = default;  // undefined, with no name

  // `name` is a string that says what was missing.
  static Value Undefined(Value name);
  // The undefined value that stands for a method which the sandbox forbids.
  static Value Forbidden(std::string_view static_name);
  static Value None() { return Value(Kind::kNone); }
  static Value Bool(bool truth);
  static Value Int(Integer number);
  static Value Float(double number);
  // `text` must outlive the value.
  static Value Borrow(std::string_view text);
  static Value BorrowLongInt(std::string_view text);
  static Value String(std::string_view text, Budget& budget);
  static Value Sequence(Kind kind, std::vector<Value> items, Budget& budget);
  static Value List(std::vector<Value> items, Budget& budget);
  static Value Pair(const Value& first, const Value& second, Budget& budget);
  static Value FromDict(std::shared_ptr<Dict> dict);
  static Value Namespace(Dict& attributes);
  // `inner_depth` is the greatest depth of the values that `object` keeps alive.
  static Value Object(Kind kind, std::shared_ptr<void> object, int inner_depth);

  Kind kind() const { return kind_; }
  int depth() const { return depth_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_string() const { return is(Kind::kString); }
  bool is_integer() const { return is(Kind::kInt) || is(Kind::kBool); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kDictItems; }
  bool is_indexable() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  // A string marked `| safe`, which escapes HTML in the strings that are added to it.
  bool is_markup() const { return markup_; }
  bool is_ascii() const { return ascii_; }

  Integer integer() const { return integer_; }
  double number() const { return is(Kind::kFloat) ? float_ : static_cast<double>(integer_); }
  std::string_view text() const { return {static_cast<const char*>(view_.data), view_.size}; }
  std::span<const Value> items() const {
    return {static_cast<const Value*>(view_.data), view_.size};
  }
  template <typename T>
  T& object() const {
    return *static_cast<T*>(owner_.get());
  }
  const Dict& dict() const { return object<Dict>(); }

  // Views that share this value's storage. `part` lies within it.
  Value Substring(std::string_view part) const;
  Value Subsequence(Kind kind, std::span<const Value> part) const;
  Value WithMarkup(bool markup) const;
  // This string and then `tail`. Adding to the latest result again and again takes linear time.
  Value Append(std::string_view tail, Budget& budget) const;

  bool IsTrue() const;
  bool IsSameObject(const Value& other) const;
  std::string_view TypeName() const;

  // Each fails with a message if the value is something else.
  void RequireDefined() const;
  Integer RequireInteger() const;
  std::string_view RequireText() const;

 private:
  friend class TextBuilder;

  struct View {
    const void* data;
    size_t size;
  };

  explicit Value(Kind kind) : kind_(kind) {}

  union {
    View view_ = {"", 0};
    Integer integer_;
    double float_;
  };
  std::shared_ptr<void> owner_;
  Kind kind_ = Kind::kUndefined;
  bool markup_ = false;
  bool ascii_ = false;  // true only if known to be
  bool forbidden_ = false;
  uint16_t depth_ = 0;
};

// Builds a string within a budget.
class TextBuilder {
 public:
  explicit TextBuilder(Budget& budget);

  void Append(std::string_view text);
  void Repeat(std::string_view text, Integer count);
  Budget& budget() const { return buffer_->charge.budget(); }

  Value Finish() &&;
  std::string TakeString() && { return std::move(buffer_->text); }

 private:
  friend class Value;

  struct Buffer {
    explicit Buffer(Budget& budget) : charge(budget) {}
    MemoryCharge charge;
    std::string text;
  };

  void Reserve(size_t capacity);

  std::shared_ptr<Buffer> buffer_;
};

// What the allocator and the bookkeeping add to each object.
inline constexpr size_t kObjectOverheadBytes = 128;

}  // namespace chorus::jinja
