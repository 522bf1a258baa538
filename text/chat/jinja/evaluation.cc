// The interpreter's expressions.
#include <utility>

#include "text/chat/jinja/access.h"
#include "text/chat/jinja/interpreter.h"
#include "text/chat/jinja/iteration.h"

namespace chorus::jinja {

using Type = Expression::Type;

Value Interpreter::Evaluate(const Expression& expression, Frame& frame) {
  budget_.Spend(1);
  const DepthGuard guard(depth_, kMaxEvaluationDepth);
  switch (expression.type) {
    case Type::kConstant:
      return expression.constant;
    case Type::kVariable:
      if (context_.strict) frame[expression.slot].RequireDefined();
      return frame[expression.slot];
    case Type::kBlockText:
      return std::exchange(block_text_, {});
    case Type::kList:
    case Type::kTuple:
    case Type::kDict:
      return EvaluateCollection(expression, frame);
    case Type::kSlice:
      return EvaluateSlice(expression, frame);
    case Type::kCall:
      return EvaluateCall(expression, frame);
    case Type::kFilter:
    case Type::kTest:
      return EvaluateFilter(expression, frame);
    case Type::kNot:
    case Type::kAnd:
    case Type::kOr:
    case Type::kConditional:
      return EvaluateLogic(expression, frame);
    case Type::kCompare:
      return EvaluateComparison(expression, frame);
    default:
      return EvaluateOperation(expression, frame);
  }
}

Value Interpreter::EvaluateOperation(const Expression& expression, Frame& frame) {
  const Value first = Evaluate(*expression.operands[0], frame);
  if (expression.operands.size() == 1) {
    line_ = expression.line;
    return expression.type == Type::kAttribute
               ? GetAttribute(first, expression.constant, budget_)
               : ApplySign(expression.type == Type::kNegative, first);
  }
  const Value second = Evaluate(*expression.operands[1], frame);
  line_ = expression.line;
  return expression.type == Type::kItem ? GetItem(first, second, budget_)
                                        : Apply(expression.op, first, second, budget_);
}

Value Interpreter::EvaluateLogic(const Expression& expression, Frame& frame) {
  Value first = Evaluate(*expression.operands[0], frame);
  const bool truth = first.IsTrue();
  if (expression.type == Type::kNot) return Value::Bool(!truth);
  if (expression.type == Type::kConditional) {
    const size_t chosen = truth ? 1 : 2;
    if (chosen == expression.operands.size()) return {};
    return Evaluate(*expression.operands[chosen], frame);
  }
  if (truth == (expression.type == Type::kOr)) return first;
  return Evaluate(*expression.operands[1], frame);
}

Value Interpreter::EvaluateComparison(const Expression& expression, Frame& frame) {
  Value left = Evaluate(*expression.operands[0], frame);
  for (size_t i = 0; i < expression.comparisons.size(); ++i) {
    Value right = Evaluate(*expression.operands[i + 1], frame);
    line_ = expression.line;
    if (!Compare(expression.comparisons[i], left, right, budget_)) return Value::Bool(false);
    left = std::move(right);
  }
  return Value::Bool(true);
}

Value Interpreter::EvaluateCollection(const Expression& expression, Frame& frame) {
  MemoryCharge charge(budget_);
  charge.Add(expression.operands.size() * sizeof(Value));
  std::vector<Value> items;
  items.reserve(expression.operands.size());
  for (const ExpressionPtr& item : expression.operands) items.push_back(Evaluate(*item, frame));
  line_ = expression.line;
  if (expression.type != Type::kDict) {
    const Kind kind = expression.type == Type::kList ? Kind::kList : Kind::kTuple;
    return Value::Sequence(kind, std::move(items), budget_);
  }
  auto dict = std::make_shared<Dict>(budget_, items.size() / 2);
  for (size_t i = 0; i < items.size(); i += 2) dict->Set(items[i], std::move(items[i + 1]));
  return Value::FromDict(std::move(dict));
}

Value Interpreter::EvaluateSlice(const Expression& expression, Frame& frame) {
  std::array<Value, 4> parts;
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = Evaluate(*expression.operands[i], frame);
  line_ = expression.line;
  return GetSlice(parts[0], parts[1], parts[2], parts[3], budget_);
}

Value Interpreter::EvaluateFilter(const Expression& expression, Frame& frame) {
  Call call = {context_, expression.name, Evaluate(*expression.operands[0], frame)};
  MemoryCharge charge(budget_);
  EvaluateArguments(expression, frame, call, charge);
  if (expression.builtin == nullptr) {
    FailUnsupported(expression.type == Type::kTest ? "the test '" : "the filter '", call.name, "'");
  }
  return expression.builtin->run(call);
}

Value Interpreter::EvaluateCall(const Expression& expression, Frame& frame, const Value* caller) {
  const Value callee = Evaluate(*expression.operands[0], frame);
  Call call = {context_};
  MemoryCharge charge(budget_);
  EvaluateArguments(expression, frame, call, charge);
  if (caller != nullptr) call.keywords.emplace_back(Value::Borrow("caller"), *caller);
  if (callee.is(Kind::kMacro)) {
    Value text = CallMacro(callee.object<Macro>(), call);
    line_ = expression.line;
    return text;
  }
  callee.RequireDefined();
  if (!callee.is(Kind::kFunction)) Fail("'", callee.TypeName(), "' object is not callable");
  const Function& function = callee.object<Function>();
  call.name = function.builtin.name;
  call.self = function.self;
  if (function.builtin.run == nullptr) {
    FailUnsupported(call.self.is_string() ? "the method '" : "the function '", call.name, "'");
  }
  return function.builtin.run(call);
}

void Interpreter::EvaluateArguments(const Expression& expression, Frame& frame, Call& call,
                                    MemoryCharge& charge) {
  for (const ExpressionPtr& argument : std::span(expression.operands).subspan(1)) {
    Value value = Evaluate(*argument, frame);
    line_ = expression.line;
    const auto account = [&](size_t count) {
      budget_.Spend(count);
      charge.Add(count * 2 * sizeof(Value));
    };
    account(1);
    if (argument->keyword.empty()) {
      call.positional.push_back(std::move(value));
    } else if (argument->keyword == "*") {
      value = Iterate(value, budget_);
      account(value.items().size());
      call.positional.insert(call.positional.end(), value.items().begin(), value.items().end());
    } else if (argument->keyword == "**") {
      if (!value.is(Kind::kDict)) Fail("'**' needs a mapping, not ", value.TypeName());
      const Dict& dict = value.dict();
      account(dict.size());
      for (const auto& [keyword, unused] : call.keywords) {
        if (dict.Find(keyword)) Fail("the argument '", keyword.text(), "' is repeated");
      }
      for (size_t i = 0; i < dict.size(); ++i) {
        dict.keys()[i].RequireText();
        call.keywords.emplace_back(dict.keys()[i], dict.values()[i]);
      }
    } else {
      call.keywords.emplace_back(Value::Borrow(argument->keyword), std::move(value));
    }
  }
  line_ = expression.line;
}

}  // namespace chorus::jinja
