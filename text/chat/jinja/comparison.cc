#include "text/chat/jinja/comparison.h"

#include <algorithm>
#include <compare>

#include "text/chat/jinja/dict.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/unicode.h"

namespace chorus::jinja {
namespace {

bool IsSetLike(const Value& value) {
  return value.is(Kind::kDictKeys) || value.is(Kind::kDictItems);
}

// A long double holds every 64-bit integer and every double exactly.
std::partial_ordering OrderNumbers(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  const auto exact = [](const Value& value) -> long double {
    return value.is_integer() ? static_cast<long double>(value.integer()) : value.number();
  };
  return exact(left) <=> exact(right);
}

std::partial_ordering Order(const Value& left, const Value& right, Budget& budget) {
  budget.Spend(1);
  if (left.is_number() && right.is_number()) return OrderNumbers(left, right);
  if (left.is_string() && right.is_string()) {
    budget.SpendOnText(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();  // UTF-8 sorts as its code points do.
  }
  if (left.kind() == right.kind() && (left.is(Kind::kList) || left.is(Kind::kTuple))) {
    const auto [a, b] =
        std::ranges::mismatch(left.items(), right.items(),
                              [&](const Value& x, const Value& y) { return Equal(x, y, budget); });
    if (a != left.items().end() && b != right.items().end()) return Order(*a, *b, budget);
    return left.items().size() <=> right.items().size();
  }
  if (IsSetLike(left) && IsSetLike(right)) FailUnsupported("ordering the views of dicts");
  left.RequireDefined();
  right.RequireDefined();
  Fail("cannot order ", left.TypeName(), " and ", right.TypeName());
}

bool Contains(const Value& container, const Value& item, Budget& budget) {
  if (container.is_string()) {
    return FindText(container.text(), item.RequireText(), budget) != std::string_view::npos;
  }
  if (container.is(Kind::kDict) || container.is(Kind::kDictKeys)) {
    return container.dict().Find(item) != nullptr;
  }
  if (container.is(Kind::kGenerator)) {
    while (const Value* next = container.object<Generator>().Next()) {
      if (Equal(*next, item, budget)) return true;
    }
    return false;
  }
  const Value all = Iterate(container, budget);
  return std::ranges::any_of(all.items(), [&](const Value& x) { return Equal(x, item, budget); });
}

bool EqualDicts(const Dict& left, const Dict& right, Budget& budget) {
  if (left.size() != right.size()) return false;
  for (size_t i = 0; i < left.size(); ++i) {
    const Value* other = right.Find(left.keys()[i]);
    if (other == nullptr || !Equal(left.values()[i], *other, budget)) return false;
  }
  return true;
}

}  // namespace

bool Equal(const Value& left, const Value& right, Budget& budget) {
  budget.Spend(1);
  if (left.is_number() && right.is_number()) return OrderNumbers(left, right) == 0;
  if (IsSetLike(left) && IsSetLike(right)) {
    return left.items().size() == right.items().size() &&
           std::ranges::all_of(left.items(),
                               [&](const Value& item) { return Contains(right, item, budget); });
  }
  if (left.kind() != right.kind()) return false;
  if (left.is_string()) {
    if (left.text().size() != right.text().size()) return false;
    budget.Spend(left.text().size() / kBytesPerStep);
    return left.text() == right.text();
  }
  if (left.is(Kind::kUndefined)) return true;
  if (left.is(Kind::kDictValues)) return false;
  if (left.IsSameObject(right)) return true;
  if (left.is(Kind::kDict)) return EqualDicts(left.dict(), right.dict(), budget);
  return left.has_items() &&
         std::ranges::equal(left.items(), right.items(),
                            [&](const Value& x, const Value& y) { return Equal(x, y, budget); });
}

bool Compare(Comparison comparison, const Value& left, const Value& right, Budget& budget) {
  switch (comparison) {
    case Comparison::kEqual:
      return Equal(left, right, budget);
    case Comparison::kNotEqual:
      return !Equal(left, right, budget);
    case Comparison::kLess:
      return Order(left, right, budget) < 0;
    case Comparison::kLessOrEqual:
      return Order(left, right, budget) <= 0;
    case Comparison::kGreater:
      return Order(left, right, budget) > 0;
    case Comparison::kGreaterOrEqual:
      return Order(left, right, budget) >= 0;
    case Comparison::kIn:
      return Contains(right, left, budget);
    case Comparison::kNotIn:
      return !Contains(right, left, budget);
  }
  return false;
}

}  // namespace chorus::jinja
