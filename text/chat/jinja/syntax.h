// The tree of a compiled template. Nothing changes it while it renders.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "text/chat/jinja/arithmetic.h"
#include "text/chat/jinja/comparison.h"
#include "text/chat/jinja/value.h"

namespace chorus::jinja {

struct Builtin;

// Where a variable lives. The template has a frame of variables, and so has each call of a macro.
struct Slot {
  int hops = 0;  // how many macro definitions lie between the use and the frame
  int index = -1;
};

struct Expression;
using ExpressionPtr = std::unique_ptr<Expression>;

struct Expression {
  // The comments give the operands.
  enum class Type {
    kConstant,
    kVariable,
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value, …
    kAttribute,    // object
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments
    kFilter,       // subject, arguments
    kTest,         // subject, arguments
    kBlockText,    // the subject of the filters of a `filter` or `set` block
    kNot,          // operand
    kNegative,     // operand
    kPositive,     // operand
    kBinary,       // left, right
    kAnd,          // left, right
    kOr,           // left, right
    kCompare,      // one more than `comparisons`
    kConditional,  // condition, if true, and maybe if false
  };

  Type type;
  int line;
  int height = 1;
  std::vector<ExpressionPtr> operands;
  std::string name;     // or a string constant's text
  Value constant;       // or `name` as a value
  std::string keyword;  // as an argument: its name, "*" or "**"
  Operator op = Operator::kAdd;
  std::vector<Comparison> comparisons;
  const Builtin* builtin = nullptr;  // null for a filter or test that we lack
  Slot slot;
};

// How a variable starts each time that its scope is entered.
struct Binding {
  int index;
  Slot outer;      // a copy of this variable, if set;
  int input = -1;  // else this one of Program::inputs, if set; else undefined
};

struct Statement;

struct Block {
  std::vector<Statement> statements;
  std::vector<Binding> bindings;  // if the block is a scope
};

struct MacroSignature {
  std::string name;
  std::vector<ExpressionPtr> parameters;
  std::vector<ExpressionPtr> defaults;  // one for each parameter, null where there is none
  // The slots of the variables of these names, or -1 if the body doesn't read them.
  int caller = -1;
  int varargs = -1;
  int kwargs = -1;
  int frame_size = 0;
};

struct Statement {
  enum class Type {
    kOutput,     // value
    kIf,         // a block for each of the conditions in `values`, and maybe one for `else`
    kFor,        // target, value, condition; the blocks of the body, `else` and the condition
    kSet,        // target, value
    kCapture,    // a block, whose text `value` filters; the result goes to `target` or the output
    kWith,       // a tuple in `target` for `values`, and a block
    kMacro,      // target, macro, and a block
    kCallBlock,  // the call in `value`; macro and a block for its `caller`
    kBreak,
    kContinue,
  };

  Type type;
  int line;
  ExpressionPtr target;
  ExpressionPtr value;
  std::vector<ExpressionPtr> values;
  std::vector<Block> blocks;
  ExpressionPtr condition;
  ExpressionPtr condition_target;  // `target` in the scope of the condition
  ExpressionPtr loop;              // the variable of that name
  std::unique_ptr<MacroSignature> macro;
};

struct Program {
  Block body;
  int frame_size = 0;
  std::vector<std::string> inputs;  // the names that the template may look up outside itself
};

}  // namespace chorus::jinja
