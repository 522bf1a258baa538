#include "text/chat/jinja/call.h"

#include <algorithm>

namespace chorus::jinja {

void Call::ExpectNoKeywords() const {
  if (!keywords.empty()) Fail("'", name, "' takes no keyword arguments");
}

void Call::BindInto(size_t required, std::span<const std::string_view> names,
                    std::span<const Value*> bound) const {
  if (positional.size() > names.size()) Fail("too many arguments for '", name, "'");
  for (size_t i = 0; i < positional.size(); ++i) bound[i] = &positional[i];
  for (const auto& [keyword, value] : keywords) {
    const size_t i = std::ranges::find(names, keyword.text()) - names.begin();
    if (i == names.size() || names[i].empty()) {
      Fail("'", name, "' has no argument '", keyword.text(), "'");
    }
    if (bound[i] != nullptr) Fail("'", name, "' got the argument '", keyword.text(), "' twice");
    bound[i] = &value;
  }
  for (const Value* argument : bound.first(required)) {
    if (argument == nullptr) Fail("too few arguments for '", name, "'");
  }
}

const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

Value Function::Make(const Builtin& builtin, const Value& self, Budget& budget) {
  std::shared_ptr<Function> function(new Function{builtin, self, MemoryCharge(budget)});
  function->charge.Add(kObjectOverheadBytes);
  return Value::Object(Kind::kFunction, std::move(function), self.depth());
}

}  // namespace chorus::jinja
