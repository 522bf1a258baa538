// Runs a compiled template once, by walking its tree.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "text/chat/jinja/call.h"
#include "text/chat/jinja/syntax.h"

namespace chorus::jinja {

class Interpreter {
 public:
  // `inputs` has a value for each of the program's. If Run throws, `line` says where.
  Interpreter(Context& context, std::span<const Value> inputs, int& line)
      : context_(context), budget_(context.budget), inputs_(inputs), line_(line) {}

  void Run(const Program& program, TextBuilder& out);

 private:
  // The variables of the template, or of one call of a macro.
  struct Frame : std::enable_shared_from_this<Frame> {
    Frame(int size, Frame* outer, Budget& budget);
    Value& operator[](Slot slot);

    MemoryCharge charge;
    std::vector<Value> slots;
    Frame* outer;  // where the macro was defined
  };

  struct Macro {
    const Statement& definition;
    // Weak, because the frame holds the macro.
    std::weak_ptr<Frame> frame;
  };

  enum class Flow { kNormal, kBreak, kContinue };

  // Statements, in interpreter.cc.
  Flow Execute(const Block& block, Frame& frame, TextBuilder& out);
  Flow Execute(const Statement& statement, Frame& frame, TextBuilder& out);
  Flow ExecuteIf(const Statement& statement, Frame& frame, TextBuilder& out);
  Flow ExecuteFor(const Statement& statement, Frame& frame, TextBuilder& out);
  Flow ExecuteCapture(const Statement& statement, Frame& frame, TextBuilder& out);
  Flow ExecuteWith(const Statement& statement, Frame& frame, TextBuilder& out);
  void ExecuteCallBlock(const Statement& statement, Frame& frame, TextBuilder& out);
  void Enter(const Block& scope, Frame& frame);
  void Assign(const Expression& target, Value value, Frame& frame);
  Value MakeMacro(const Statement& definition, Frame& frame);
  Value CallMacro(const Macro& macro, const Call& call);
  void PassArguments(const MacroSignature& signature, const Call& call, Frame& frame);

  // Expressions, in evaluation.cc.
  Value Evaluate(const Expression& expression, Frame& frame);
  Value EvaluateOperation(const Expression& expression, Frame& frame);
  Value EvaluateLogic(const Expression& expression, Frame& frame);
  Value EvaluateComparison(const Expression& expression, Frame& frame);
  Value EvaluateCollection(const Expression& expression, Frame& frame);
  Value EvaluateSlice(const Expression& expression, Frame& frame);
  Value EvaluateFilter(const Expression& expression, Frame& frame);
  Value EvaluateCall(const Expression& expression, Frame& frame, const Value* caller = nullptr);
  // `charge` pays for the arguments while the call runs.
  void EvaluateArguments(const Expression& expression, Frame& frame, Call& call,
                         MemoryCharge& charge);

  Context& context_;
  Budget& budget_;
  std::span<const Value> inputs_;
  int& line_;
  int depth_ = 0;
  Value block_text_;  // what Expression::Type::kBlockText stands for
};

}  // namespace chorus::jinja
