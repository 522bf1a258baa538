#include "text/chat/jinja/value.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "text/chat/jinja/dict.h"

namespace chorus::jinja {
namespace {

struct SequenceStorage {
  explicit SequenceStorage(Budget& budget) : charge(budget) {}
  MemoryCharge charge;
  std::vector<Value> items;
};

bool IsAscii(std::string_view text) {
  uint64_t bits = 0;
  for (uint64_t word = 0; text.size() >= sizeof(word); text.remove_prefix(sizeof(word))) {
    std::memcpy(&word, text.data(), sizeof(word));
    bits |= word;
  }
  for (const char byte : text) bits |= static_cast<unsigned char>(byte);
  return (bits & 0x8080808080808080) == 0;
}

}  // namespace

Value Value::Undefined(Value name) {
  name.kind_ = Kind::kUndefined;
  name.markup_ = false;
  return name;
}

Value Value::Forbidden(std::string_view static_name) {
  Value value = Undefined(Borrow(static_name));
  value.forbidden_ = true;
  return value;
}

Value Value::Bool(bool truth) {
  Value value(Kind::kBool);
  value.integer_ = truth ? 1 : 0;
  return value;
}

Value Value::Int(Integer number) {
  constexpr Integer kMax = UINT64_MAX;
  if (number > kMax || number < -kMax) FailUnsupported("an integer of more than 64 bits");
  Value value(Kind::kInt);
  value.integer_ = number;
  return value;
}

Value Value::Float(double number) {
  Value value(Kind::kFloat);
  value.float_ = number;
  return value;
}

Value Value::Borrow(std::string_view text) {
  Value value(Kind::kString);
  value.view_ = {text.data(), text.size()};
  value.ascii_ = IsAscii(text);
  return value;
}

Value Value::BorrowLongInt(std::string_view text) {
  Value value = Borrow(text);
  value.kind_ = Kind::kLongInt;
  return value;
}

Value Value::String(std::string_view text, Budget& budget) {
  TextBuilder builder(budget);
  builder.Append(text);
  return std::move(builder).Finish();
}

Value Value::Sequence(Kind kind, std::vector<Value> items, Budget& budget) {
  budget.Spend(1 + items.size());
  auto storage = std::make_shared<SequenceStorage>(budget);
  storage->charge.Add(kObjectOverheadBytes + items.capacity() * sizeof(Value));
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth());
  storage->items = std::move(items);
  const View view = {storage->items.data(), storage->items.size()};
  Value value = Object(kind, std::move(storage), depth);
  value.view_ = view;
  return value;
}

Value Value::List(std::vector<Value> items, Budget& budget) {
  return Sequence(Kind::kList, std::move(items), budget);
}

Value Value::Pair(const Value& first, const Value& second, Budget& budget) {
  return Sequence(Kind::kTuple, {first, second}, budget);
}

Value Value::FromDict(std::shared_ptr<Dict> dict) {
  const int depth = dict->inner_depth();
  return Object(Kind::kDict, std::move(dict), depth);
}

Value Value::Namespace(Dict& attributes) {
  // The aliasing constructor makes a pointer that owns nothing.
  return Object(Kind::kNamespace, std::shared_ptr<void>(std::shared_ptr<void>(), &attributes), 0);
}

Value Value::Object(Kind kind, std::shared_ptr<void> object, int inner_depth) {
  // Printing, comparing and destroying a value all recurse this deep.
  if (inner_depth >= kMaxValueDepth) {
    FailLimit("a value is nested more than ", std::to_string(kMaxValueDepth), " levels deep");
  }
  Value value(kind);
  value.owner_ = std::move(object);
  value.depth_ = inner_depth + 1;
  return value;
}

Value Value::Substring(std::string_view part) const {
  Value value = *this;
  value.view_ = {part.data(), part.size()};
  return value;
}

Value Value::Subsequence(Kind kind, std::span<const Value> part) const {
  Value value = *this;
  value.kind_ = kind;
  value.view_ = {part.data(), part.size()};
  return value;
}

Value Value::WithMarkup(bool markup) const {
  Value value = *this;
  value.markup_ = markup;
  return value;
}

Value Value::Append(std::string_view tail, Budget& budget) const {
  const std::string_view head = text();
  const size_t size = head.size() + tail.size();
  if (owner_ != nullptr) {
    // No other value can see the buffer's spare room, and filling it moves nothing.
    std::string& buffer = object<TextBuilder::Buffer>().text;
    if (head.data() + head.size() == buffer.data() + buffer.size() &&
        tail.size() <= buffer.capacity() - buffer.size()) {
      budget.SpendOnText(tail.size());
      buffer.append(tail);
      Value value = Substring(std::string_view(buffer).substr(buffer.size() - size));
      value.ascii_ = ascii_ && IsAscii(tail);
      return value;
    }
  }
  TextBuilder builder(budget);
  builder.Reserve(size + size / 2 + 32);
  builder.Append(head);
  builder.Append(tail);
  return std::move(builder).Finish().WithMarkup(markup_);
}

bool Value::IsTrue() const {
  if (is(Kind::kUndefined) || is(Kind::kNone)) return false;
  if (is_integer()) return integer_ != 0;
  if (is(Kind::kFloat)) return float_ != 0;
  if (is_string() || has_items()) return view_.size > 0;
  return !is(Kind::kDict) || dict().size() > 0;
}

bool Value::IsSameObject(const Value& other) const {
  if (kind_ != other.kind_ || is(Kind::kUndefined)) return false;
  if (is_integer()) return integer_ == other.integer_;
  if (is(Kind::kFloat)) return float_ == other.float_;
  if (is_string() || is(Kind::kLongInt)) return text() == other.text();
  if (has_items() && (view_.data != other.view_.data || view_.size != other.view_.size)) {
    return false;
  }
  return owner_ == other.owner_;
}

std::string_view Value::TypeName() const {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"Undefined", "NoneType", "bool", "int", "float", "int beyond 64 bits", "str", "list",
       "tuple", "range", "dict_keys", "dict_values", "dict_items", "dict", "Namespace", "generator",
       "LoopContext", "function", "Macro"});
  static_assert(kNames.size() == static_cast<size_t>(Kind::kMacro) + 1);
  return kNames[static_cast<size_t>(kind_)];
}

void Value::RequireDefined() const {
  if (!is(Kind::kUndefined)) return;
  if (forbidden_) Fail("'", text(), "' changes its object, which templates may not do");
  if (text().empty()) Fail("a value is undefined");
  Fail("'", text(), "' is undefined");
}

Integer Value::RequireInteger() const {
  RequireDefined();
  if (!is_integer()) Fail("expected an integer, not ", TypeName());
  return integer_;
}

std::string_view Value::RequireText() const {
  RequireDefined();
  if (!is_string()) Fail("expected a string, not ", TypeName());
  return text();
}

TextBuilder::TextBuilder(Budget& budget) : buffer_(std::make_shared<Buffer>(budget)) {
  buffer_->charge.Add(kObjectOverheadBytes);
}

void TextBuilder::Reserve(size_t capacity) {
  std::string& text = buffer_->text;
  if (capacity <= text.capacity()) return;
  capacity = std::max(capacity, 2 * text.capacity());
  buffer_->charge.Add(capacity - text.capacity());
  text.reserve(capacity);
}

void TextBuilder::Append(std::string_view text) {
  budget().SpendOnText(text.size());
  Reserve(buffer_->text.size() + text.size());
  buffer_->text.append(text);
}

void TextBuilder::Repeat(std::string_view text, Integer count) {
  if (count <= 0 || text.empty()) return;
  const auto times = static_cast<uint64_t>(std::min<Integer>(count, UINT64_MAX));
  budget().RequireMemory(times, text.size());
  budget().SpendOnText(times * text.size());
  Reserve(buffer_->text.size() + times * text.size());
  if (text.size() == 1) {
    buffer_->text.append(times, text[0]);
  } else {
    for (uint64_t i = 0; i < times; ++i) buffer_->text.append(text);
  }
}

Value TextBuilder::Finish() && {
  Value value = Value::Borrow(buffer_->text);
  value.owner_ = std::move(buffer_);
  return value;
}

}  // namespace chorus::jinja
