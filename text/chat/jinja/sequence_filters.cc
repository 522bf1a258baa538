#include <algorithm>
#include <numeric>

#include "text/chat/jinja/access.h"
#include "text/chat/jinja/arithmetic.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/comparison.h"
#include "text/chat/jinja/format_spec.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/string_operations.h"

namespace chorus::jinja {
namespace {

// Follows an `attribute` argument such as "function.arguments.0". Without one, gives `item`.
Value Follow(Value item, const Value* path, Budget& budget, const Value* fallback = nullptr) {
  budget.Spend(1);
  if (!IsGiven(path)) return item;
  const auto step = [&](const Value& key) {
    item = GetItem(item, key, budget);
    if (IsGiven(fallback) && item.is(Kind::kUndefined)) item = *fallback;
  };
  if (!path->is_string()) {
    step(*path);
    return item;
  }
  for (std::string_view rest = path->text();;) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    budget.SpendOnText(part.size());
    std::string_view digits = part;
    const bool is_index = !part.empty() && part.find_first_not_of("0123456789") == part.npos;
    step(is_index ? Value::Int(TakeCount(digits).value_or(0)) : path->Substring(part));
    if (part.size() == rest.size()) return item;
    rest.remove_prefix(part.size() + 1);
  }
}

Value SortKey(const Value& value, const Value* case_sensitive, Budget& budget) {
  if (!value.is_string() || IsTrue(case_sensitive)) return value;
  return ChangeCase(value, LetterCase::kLower, budget);
}

Value SortByKeys(std::span<const Value> items, const std::vector<Value>& keys, const Value* reverse,
                 Budget& budget) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  const Comparison before = IsTrue(reverse) ? Comparison::kGreater : Comparison::kLess;
  std::ranges::stable_sort(
      order, [&](size_t a, size_t b) { return Compare(before, keys[a], keys[b], budget); });
  std::vector<Value> sorted;
  sorted.reserve(items.size());
  for (const size_t i : order) sorted.push_back(items[i]);
  return Value::List(std::move(sorted), budget);
}

Value Elements(const Call& call) { return Iterate(call.self, call.budget()); }

Value LengthFilter(const Call& call) {
  call.ExpectNoArguments();
  return Value::Int(Length(call.self, call.budget()));
}

Value List(const Call& call) {
  call.ExpectNoArguments();
  const Value all = Elements(call);
  return all.Subsequence(Kind::kList, all.items());
}

Value First(const Call& call) {
  call.ExpectNoArguments();
  if (call.self.is(Kind::kGenerator)) {
    const Value* next = call.self.object<Generator>().Next();
    return next ? *next : Value();
  }
  if (call.self.is_string()) {
    return GetItem(call.self.WithMarkup(false), Value::Int(0), call.budget());
  }
  const Value all = Elements(call);
  return all.IsTrue() ? all.items().front() : Value();
}

Value Last(const Call& call) {
  call.ExpectNoArguments();
  if (call.self.is(Kind::kGenerator)) Fail("a generator has no last element; add '| list'");
  if (call.self.is_string()) return GetItem(call.self, Value::Int(-1), call.budget());
  const Value all = Elements(call);
  return all.IsTrue() ? all.items().back() : Value();
}

Value Reverse(const Call& call) {
  call.ExpectNoArguments();
  if (call.self.is_string() || call.self.is(Kind::kGenerator)) {
    const Value forward = call.self.is_string() ? call.self : Elements(call);
    return GetSlice(forward, Value::None(), Value::None(), Value::Int(-1), call.budget());
  }
  const Value all = Elements(call);
  return Generator::Make(call.budget(), [&](std::vector<Value>& out) {
    out.assign(all.items().rbegin(), all.items().rend());
  });
}

Value Join(const Call& call) {
  const auto [separator, attribute] = call.Bind(0, "d", "attribute");
  const Value between = ToString(separator ? *separator : Value(), call.budget());
  const Value all = Elements(call);
  TextBuilder out(call.budget());
  for (size_t i = 0; i < all.items().size(); ++i) {
    if (i > 0) out.Append(between.text());
    AppendStr(Follow(all.items()[i], attribute, call.budget()), out);
  }
  return std::move(out).Finish();
}

Value Items(const Call& call) {
  call.ExpectNoArguments();
  return Generator::Make(call.budget(), [&](std::vector<Value>& out) {
    if (call.self.is(Kind::kUndefined)) return;
    if (!call.self.is(Kind::kDict)) Fail("'items' needs a mapping, not ", call.self.TypeName());
    const Value pairs = DictItems(call.self.dict(), call.budget());
    out.assign(pairs.items().begin(), pairs.items().end());
  });
}

Value DictSort(const Call& call) {
  const auto [case_sensitive, by, reverse] = call.Bind(0, "case_sensitive", "by", "reverse");
  const std::string_view part = by ? by->RequireText() : "key";
  if (part != "key" && part != "value") Fail("'dictsort' sorts by 'key' or by 'value'");
  call.self.RequireDefined();
  if (!call.self.is(Kind::kDict)) Fail("'dictsort' needs a mapping, not ", call.self.TypeName());
  const Dict& dict = call.self.dict();
  std::vector<Value> keys;
  for (const Value& key : part == "key" ? dict.keys() : dict.values()) {
    keys.push_back(SortKey(key, case_sensitive, call.budget()));
  }
  return SortByKeys(DictItems(dict, call.budget()).items(), keys, reverse, call.budget());
}

Value Sort(const Call& call) {
  const auto [reverse, case_sensitive, attribute] =
      call.Bind(0, "reverse", "case_sensitive", "attribute");
  Budget& budget = call.budget();
  const Value comma = Value::Borrow(",");
  const Value paths = attribute && attribute->is_string()
                          ? Split(*attribute, &comma, -1, /*from_right=*/false, budget)
                          : Value::List({attribute ? *attribute : Value::None()}, budget);
  const Value all = Elements(call);
  std::vector<Value> keys;
  for (const Value& item : all.items()) {
    std::vector<Value> key;
    for (const Value& path : paths.items()) {
      key.push_back(SortKey(Follow(item, &path, budget), case_sensitive, budget));
    }
    keys.push_back(Value::List(std::move(key), budget));
  }
  return SortByKeys(all.items(), keys, reverse, budget);
}

Value Unique(const Call& call) {
  const auto [case_sensitive, attribute] = call.Bind(0, "case_sensitive", "attribute");
  Budget& budget = call.budget();
  return Generator::Make(budget, [&](std::vector<Value>& out) {
    Dict seen(budget);
    const Value all = Elements(call);
    for (const Value& item : all.items()) {
      seen.Set(SortKey(Follow(item, attribute, budget), case_sensitive, budget), {});
      if (seen.size() > out.size()) out.push_back(item);
    }
  });
}

template <Comparison kBeats>
Value Extreme(const Call& call) {
  const auto [case_sensitive, attribute] = call.Bind(0, "case_sensitive", "attribute");
  Budget& budget = call.budget();
  const Value all = Elements(call);
  const Value* best = nullptr;
  Value best_key;
  for (const Value& item : all.items()) {
    Value key = SortKey(Follow(item, attribute, budget), case_sensitive, budget);
    if (best && !Compare(kBeats, key, best_key, budget)) continue;
    best = &item;
    best_key = std::move(key);
  }
  return best ? *best : Value();
}

Value Sum(const Call& call) {
  const auto [attribute, start] = call.Bind(0, "attribute", "start");
  Value total = start ? *start : Value::Int(0);
  if (total.is_string()) Fail("'sum' cannot add strings; use 'join'");
  const Value all = Elements(call);
  for (const Value& item : all.items()) {
    total = Apply(Operator::kAdd, total, Follow(item, attribute, call.budget()), call.budget());
  }
  return total;
}

Value Batch(const Call& call) {
  const auto [count, fill] = call.Bind(1, "linecount", "fill_with");
  if (!count->is_integer() || count->integer() < 1) {
    FailUnsupported("'batch' with a size that is not a positive integer");
  }
  const auto size = static_cast<size_t>(count->integer());
  return Generator::Make(call.budget(), [&](std::vector<Value>& out) {
    const Value all = Elements(call);
    for (std::span<const Value> rest = all.items(); !rest.empty();) {
      std::vector<Value> batch(rest.begin(), rest.begin() + std::min(size, rest.size()));
      rest = rest.subspan(batch.size());
      if (IsGiven(fill)) {
        call.budget().RequireMemory(size, sizeof(Value));
        batch.resize(size, *fill);
      }
      out.push_back(Value::List(std::move(batch), call.budget()));
    }
  });
}

// The filter or test that another filter names in its argument `position`, with all the arguments
// that follow the name.
class NamedBuiltin {
 public:
  NamedBuiltin(const Call& outer, size_t position, bool is_test)
      : call_{.context = outer.context,
              .name = outer.positional[position].RequireText(),
              .positional = {outer.positional.begin() + position + 1, outer.positional.end()},
              .keywords = outer.keywords},
        builtin_(is_test ? FindTest(call_.name) : FindFilter(call_.name)),
        charge_(outer.budget()) {
    const size_t values = call_.positional.size() + 2 * call_.keywords.size();
    outer.budget().Spend(values);
    charge_.Add(values * sizeof(Value));
    if (!builtin_) FailUnsupported("the ", is_test ? "test" : "filter", " '", call_.name, "'");
  }

  Value operator()(const Value& item) {
    const DepthGuard guard(call_.context.filter_depth, kMaxSyntaxDepth);
    call_.budget().Spend(1);
    call_.self = item;
    return builtin_->run(call_);
  }

 private:
  Call call_;
  const Builtin* builtin_;
  MemoryCharge charge_;
};

Value Map(const Call& call) {
  return Generator::Make(call.budget(), [&](std::vector<Value>& out) {
    if (!call.self.IsTrue()) return;
    const Value all = Elements(call);
    if (call.positional.empty()) {
      const auto [attribute, fallback] = call.Bind(1, "attribute", "default");
      for (const Value& item : all.items()) {
        out.push_back(Follow(item, attribute, call.budget(), fallback));
      }
    } else if (all.IsTrue()) {
      NamedBuiltin filter(call, 0, /*is_test=*/false);
      for (const Value& item : all.items()) out.push_back(filter(item));
    }
  });
}

template <bool kKeep, bool kByAttribute>
Value Select(const Call& call) {
  return Generator::Make(call.budget(), [&](std::vector<Value>& out) {
    if (!call.self.IsTrue()) return;
    if (kByAttribute && call.positional.empty()) Fail("too few arguments for '", call.name, "'");
    const Value* attribute = kByAttribute ? call.positional.data() : nullptr;
    const Value all = Elements(call);
    const size_t position = kByAttribute ? 1 : 0;
    std::optional<NamedBuiltin> test;
    if (all.IsTrue() && call.positional.size() > position) test.emplace(call, position, true);
    for (const Value& item : all.items()) {
      const Value subject = Follow(item, attribute, call.budget());
      if ((test ? (*test)(subject) : subject).IsTrue() == kKeep) out.push_back(item);
    }
  });
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"length", LengthFilter},
    {"count", LengthFilter},
    {"list", List},
    {"first", First},
    {"last", Last},
    {"reverse", Reverse},
    {"join", Join},
    {"items", Items},
    {"dictsort", DictSort},
    {"sort", Sort},
    {"unique", Unique},
    {"min", Extreme<Comparison::kLess>},
    {"max", Extreme<Comparison::kGreater>},
    {"sum", Sum},
    {"batch", Batch},
    {"map", Map},
    {"select", Select<true, false>},
    {"reject", Select<false, false>},
    {"selectattr", Select<true, true>},
    {"rejectattr", Select<false, true>},
});

}  // namespace

std::span<const Builtin> SequenceFilters() { return kFilters; }

}  // namespace chorus::jinja
