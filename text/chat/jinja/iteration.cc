#include "text/chat/jinja/iteration.h"

#include "text/chat/jinja/comparison.h"
#include "text/chat/jinja/dict.h"
#include "text/chat/jinja/unicode.h"

namespace chorus::jinja {
namespace {

// Throwing is far slower than any other operation.
constexpr uint64_t kStepsPerDeferredError = 1000;

Value Characters(const Value& string, Budget& budget) {
  const size_t count = Length(string, budget);
  budget.RequireMemory(count, sizeof(Value));
  std::vector<Value> characters;
  characters.reserve(count);
  for (std::string_view rest = string.text(); !rest.empty();) {
    characters.push_back(string.Substring(TakeCharacter(rest)).WithMarkup(false));
  }
  return Value::List(std::move(characters), budget);
}

}  // namespace

bool IsIterable(const Value& value) {
  return value.has_items() || value.is_string() || value.is(Kind::kDict) ||
         value.is(Kind::kUndefined) || value.is(Kind::kGenerator) || value.is(Kind::kLoop);
}

Value Iterate(const Value& iterable, Budget& budget) {
  if (iterable.has_items()) return iterable;
  switch (iterable.kind()) {
    case Kind::kUndefined:
      return Value::List({}, budget);
    case Kind::kString:
      return Characters(iterable, budget);
    case Kind::kDict:
      return iterable.Subsequence(Kind::kDictKeys, iterable.dict().keys());
    case Kind::kGenerator:
      return iterable.object<Generator>().Drain();
    case Kind::kLoop:
      FailUnsupported("iterating over 'loop'");
    default:
      Fail("'", iterable.TypeName(), "' object is not iterable");
  }
}

size_t Length(const Value& value, Budget& budget) {
  if (value.has_items()) return value.items().size();
  switch (value.kind()) {
    case Kind::kUndefined:
      return 0;
    case Kind::kString:
      if (value.is_ascii()) return value.text().size();
      budget.SpendOnText(value.text().size());
      return CountCharacters(value.text());
    case Kind::kDict:
      return value.dict().size();
    case Kind::kLoop:
      return value.object<Loop>().Length();
    default:
      Fail("'", value.TypeName(), "' object has no length");
  }
}

Value Generator::Make(Budget& budget, const std::function<void(std::vector<Value>&)>& produce) {
  auto generator = std::make_shared<Generator>();
  std::vector<Value> items;
  try {
    produce(items);
  } catch (const Error& error) {
    if (error.cause() == Error::Cause::kLimit) throw;
    budget.Spend(kStepsPerDeferredError);
    generator->error_ = error;
  }
  generator->items_ = Value::List(std::move(items), budget);
  const int depth = generator->items_.depth();
  return Value::Object(Kind::kGenerator, std::move(generator), depth);
}

const Value* Generator::Next() {
  if (position_ < items_.items().size()) return &items_.items()[position_++];
  if (error_) throw Error(*error_);
  return nullptr;
}

Value Generator::Drain() {
  if (error_) throw Error(*error_);
  const std::span<const Value> rest = items_.items().subspan(position_);
  position_ += rest.size();
  return items_.Subsequence(Kind::kList, rest);
}

Loop::Loop(Value candidates, Condition condition, Budget& budget)
    : candidates_(std::move(candidates)),
      condition_(std::move(condition)),
      filtered_(condition_ != nullptr),
      charge_(budget) {
  charge_.Add(sizeof(Loop));
}

bool Loop::Has(size_t index) {
  const std::span<const Value> candidates = candidates_.items();
  if (!filtered_) return index < candidates.size();
  while (index >= accepted_.size() && tested_ < candidates.size()) {
    if (ended_) FailUnsupported("looking ahead in a loop that has ended");
    const size_t position = tested_++;
    if (condition_(candidates[position])) {
      charge_.Add(2 * sizeof(size_t));
      accepted_.push_back(position);
    }
  }
  return index < accepted_.size();
}

bool Loop::Advance() {
  if (!Has(passed_)) return false;
  ++passed_;
  return true;
}

size_t Loop::Length() {
  Has(SIZE_MAX);
  return filtered_ ? accepted_.size() : candidates_.items().size();
}

std::optional<Value> Loop::Attribute(std::string_view name) {
  const auto missing = [](std::string_view what) { return Value::Undefined(Value::Borrow(what)); };
  if (name == "index0") return Value::Int(index0());
  if (name == "index") return Value::Int(passed_);
  if (name == "first") return Value::Bool(passed_ == 1);
  if (name == "last") return Value::Bool(!Has(passed_));
  if (name == "length") return Value::Int(Length());
  if (name == "revindex") return Value::Int(Length() - index0());
  if (name == "revindex0") return Value::Int(Length() - passed_);
  if (name == "previtem") return passed_ > 1 ? At(passed_ - 2) : missing("previtem");
  if (name == "nextitem") return Has(passed_) ? At(passed_) : missing("nextitem");
  if (name == "depth") return Value::Int(1);
  if (name == "depth0") return Value::Int(0);
  return std::nullopt;
}

bool Loop::Changed(Value value) {
  if (ended_) FailUnsupported("'changed' on a loop that has ended");
  if (last_changed_ && Equal(*last_changed_, value, charge_.budget())) return false;
  last_changed_ = std::move(value);
  return true;
}

void Loop::End() {
  ended_ = true;
  condition_ = nullptr;
  last_changed_.reset();
}

}  // namespace chorus::jinja
