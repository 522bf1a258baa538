#include "text/chat/jinja/interpreter.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/iteration.h"
#include "text/chat/jinja/printing.h"

namespace chorus::jinja {

using Type = Statement::Type;

Interpreter::Frame::Frame(int size, Frame* outer, Budget& budget) : charge(budget), outer(outer) {
  budget.Spend(size);
  charge.Add(kObjectOverheadBytes + size * sizeof(Value));
  slots.resize(size);
}

Value& Interpreter::Frame::operator[](Slot slot) {
  Frame* frame = this;
  for (int hop = 0; hop < slot.hops; ++hop) frame = frame->outer;
  return frame->slots[slot.index];
}

void Interpreter::Run(const Program& program, TextBuilder& out) {
  const auto frame = std::make_shared<Frame>(program.frame_size, nullptr, budget_);
  Enter(program.body, *frame);
  Execute(program.body, *frame, out);
}

void Interpreter::Enter(const Block& scope, Frame& frame) {
  budget_.Spend(1 + scope.bindings.size() / 4);
  for (const Binding& binding : scope.bindings) {
    Value& variable = frame.slots[binding.index];
    if (binding.outer.index >= 0) {
      variable = frame[binding.outer];
    } else {
      variable = binding.input >= 0 ? inputs_[binding.input] : Value();
    }
  }
}

Interpreter::Flow Interpreter::Execute(const Block& block, Frame& frame, TextBuilder& out) {
  const DepthGuard guard(depth_, kMaxEvaluationDepth);
  for (const Statement& statement : block.statements) {
    budget_.Spend(1);
    line_ = statement.line;
    if (const Flow flow = Execute(statement, frame, out); flow != Flow::kNormal) return flow;
  }
  return Flow::kNormal;
}

Interpreter::Flow Interpreter::Execute(const Statement& statement, Frame& frame, TextBuilder& out) {
  switch (statement.type) {
    case Type::kOutput: {
      const Value value = Evaluate(*statement.value, frame);
      if (context_.strict) value.RequireDefined();
      if (context_.strict && value.is(Kind::kNone)) Fail("a value to print is null");
      AppendStr(value, out);
      break;
    }
    case Type::kIf:
      return ExecuteIf(statement, frame, out);
    case Type::kFor:
      return ExecuteFor(statement, frame, out);
    case Type::kSet:
      Assign(*statement.target, Evaluate(*statement.value, frame), frame);
      break;
    case Type::kCapture:
      return ExecuteCapture(statement, frame, out);
    case Type::kWith:
      return ExecuteWith(statement, frame, out);
    case Type::kMacro:
      Assign(*statement.target, MakeMacro(statement, frame), frame);
      break;
    case Type::kCallBlock:
      ExecuteCallBlock(statement, frame, out);
      break;
    case Type::kBreak:
      return Flow::kBreak;
    case Type::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNormal;
}

Interpreter::Flow Interpreter::ExecuteIf(const Statement& statement, Frame& frame,
                                         TextBuilder& out) {
  for (size_t i = 0; i < statement.blocks.size(); ++i) {
    if (i == statement.values.size() || Evaluate(*statement.values[i], frame).IsTrue()) {
      return Execute(statement.blocks[i], frame, out);
    }
  }
  return Flow::kNormal;
}

Interpreter::Flow Interpreter::ExecuteFor(const Statement& statement, Frame& frame,
                                          TextBuilder& out) {
  Value candidates = Iterate(Evaluate(*statement.value, frame), budget_);
  Loop::Condition condition;
  if (statement.condition) {
    condition = [&](const Value& item) {
      Enter(statement.blocks[2], frame);
      Assign(*statement.condition_target, item, frame);
      return Evaluate(*statement.condition, frame).IsTrue();
    };
  }
  const int depth = candidates.depth();
  const auto loop = std::make_shared<Loop>(std::move(candidates), std::move(condition), budget_);
  // As in Jinja, `else` runs unless some pass reached the end of the body.
  bool completed = false;
  {
    const absl::Cleanup end = [&] { loop->End(); };
    frame[statement.loop->slot] = Value::Object(Kind::kLoop, loop, depth);
    for (Flow flow = Flow::kNormal; flow != Flow::kBreak && loop->Advance();) {
      Enter(statement.blocks[0], frame);
      line_ = statement.line;
      Assign(*statement.target, loop->current(), frame);
      flow = Execute(statement.blocks[0], frame, out);
      completed |= flow == Flow::kNormal;
    }
  }
  if (completed) return Flow::kNormal;
  Enter(statement.blocks[1], frame);
  return Execute(statement.blocks[1], frame, out);
}

Interpreter::Flow Interpreter::ExecuteCapture(const Statement& statement, Frame& frame,
                                              TextBuilder& out) {
  TextBuilder text(budget_);
  Enter(statement.blocks[0], frame);
  if (const Flow flow = Execute(statement.blocks[0], frame, text); flow != Flow::kNormal) {
    return flow;
  }
  block_text_ = std::move(text).Finish();
  Value result = Evaluate(*statement.value, frame);
  if (statement.target) {
    Assign(*statement.target, std::move(result), frame);
  } else {
    out.Append(result.RequireText());
  }
  return Flow::kNormal;
}

Interpreter::Flow Interpreter::ExecuteWith(const Statement& statement, Frame& frame,
                                           TextBuilder& out) {
  Enter(statement.blocks[0], frame);
  for (size_t i = 0; i < statement.values.size(); ++i) {
    Assign(*statement.target->operands[i], Evaluate(*statement.values[i], frame), frame);
  }
  return Execute(statement.blocks[0], frame, out);
}

void Interpreter::ExecuteCallBlock(const Statement& statement, Frame& frame, TextBuilder& out) {
  const Value caller = MakeMacro(statement, frame);
  out.Append(EvaluateCall(*statement.value, frame, &caller).RequireText());
}

void Interpreter::Assign(const Expression& target, Value value, Frame& frame) {
  if (target.type == Expression::Type::kVariable) {
    frame[target.slot] = std::move(value);
  } else if (target.type == Expression::Type::kAttribute) {
    SetAttribute(frame[target.operands[0]->slot], target.constant, std::move(value));
  } else {
    const Value parts = Iterate(value, budget_);
    if (parts.items().size() != target.operands.size()) {
      Fail("cannot unpack ", std::to_string(parts.items().size()), " values into ",
           std::to_string(target.operands.size()));
    }
    budget_.Spend(parts.items().size());
    for (size_t i = 0; i < parts.items().size(); ++i) {
      Assign(*target.operands[i], parts.items()[i], frame);
    }
  }
}

Value Interpreter::MakeMacro(const Statement& definition, Frame& frame) {
  return Value::Object(Kind::kMacro, std::make_shared<Macro>(definition, frame.weak_from_this()),
                       0);
}

Value Interpreter::CallMacro(const Macro& macro, const Call& call) {
  // A frame that still exists belongs to a call that is running, and so do those outside it.
  const std::shared_ptr<Frame> outer = macro.frame.lock();
  if (outer == nullptr) FailUnsupported("calling a macro after the macro around it has returned");
  const MacroSignature& signature = *macro.definition.macro;
  const Block& body = macro.definition.blocks[0];
  const auto frame = std::make_shared<Frame>(signature.frame_size, outer.get(), budget_);
  Enter(body, *frame);
  PassArguments(signature, call, *frame);
  TextBuilder out(budget_);
  Execute(body, *frame, out);
  return std::move(out).Finish();
}

void Interpreter::PassArguments(const MacroSignature& signature, const Call& call, Frame& frame) {
  const std::vector<ExpressionPtr>& parameters = signature.parameters;
  const size_t count = std::min(parameters.size(), call.positional.size());
  std::vector<bool> given(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    given[i] = i < count;
    frame[parameters[i]->slot] =
        given[i] ? call.positional[i] : Value::Undefined(parameters[i]->constant);
  }
  if (signature.varargs >= 0) {
    frame.slots[signature.varargs] = Value::Sequence(
        Kind::kTuple, {call.positional.begin() + count, call.positional.end()}, budget_);
  } else if (call.positional.size() > count) {
    Fail("too many arguments for the macro '", signature.name, "'");
  }

  if (signature.caller >= 0)
    frame.slots[signature.caller] = Value::Undefined(Value::Borrow("caller"));
  const auto kwargs = signature.kwargs >= 0 ? std::make_shared<Dict>(budget_) : nullptr;
  for (const auto& [keyword, value] : call.keywords) {
    budget_.Spend(parameters.size());
    size_t i = count;
    while (i < parameters.size() && parameters[i]->name != keyword.text()) ++i;
    if (i < parameters.size()) {
      if (given[i]) Fail("the argument '", keyword.text(), "' is repeated");
      given[i] = true;
      frame[parameters[i]->slot] = value;
    } else if (signature.caller >= 0 && keyword.text() == "caller") {
      frame.slots[signature.caller] = value;
    } else if (kwargs != nullptr) {
      kwargs->Set(keyword, value);
    } else {
      Fail("the macro '", signature.name, "' takes no keyword argument '", keyword.text(), "'");
    }
  }
  if (kwargs != nullptr) frame.slots[signature.kwargs] = Value::FromDict(kwargs);

  for (size_t i = count; i < parameters.size(); ++i) {
    if (given[i] || signature.defaults[i] == nullptr) continue;
    frame[parameters[i]->slot] = Evaluate(*signature.defaults[i], frame);
  }
}

}  // namespace chorus::jinja
