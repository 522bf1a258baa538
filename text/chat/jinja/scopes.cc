#include "text/chat/jinja/scopes.h"

#include <algorithm>
#include <map>
#include <optional>

namespace chorus::jinja {
namespace {

using Type = Statement::Type;

// Whether a tree reads a variable before it assigns it, which is how Jinja decides that a macro
// takes `caller`, `varargs` or `kwargs`. Nothing if it does neither.
class FirstUse {
 public:
  explicit FirstUse(std::string_view name) : name_(name) {}

  std::optional<bool> IsRead(const Block& block) const {
    for (const Statement& statement : block.statements) {
      if (statement.type != Type::kMacro && Mentions(statement.target.get())) {
        return statement.target->type == Expression::Type::kAttribute;
      }
      if (Mentions(statement.value.get()) || Mentions(statement.condition.get())) return true;
      if (Mentions(statement.values)) return true;
      if (statement.macro && Mentions(statement.macro->parameters)) return false;
      for (const Block& inner : statement.blocks) {
        if (const std::optional<bool> read = IsRead(inner)) return read;
      }
    }
    return std::nullopt;
  }

  bool Mentions(const std::vector<ExpressionPtr>& expressions) const {
    return std::ranges::any_of(expressions,
                               [&](const ExpressionPtr& each) { return Mentions(each.get()); });
  }

  bool Mentions(const Expression* expression) const {
    if (expression == nullptr) return false;
    if (expression->type == Expression::Type::kVariable) return expression->name == name_;
    return Mentions(expression->operands);
  }

 private:
  std::string_view name_;
};

struct Compilation {
  Program& program;
  int& line;
  std::map<std::string_view, int> inputs;  // positions in program.inputs
};

// Declare…() finds the scope's own variables. Bind…() then points each use at its variable and
// descends into the inner scopes, which therefore see all of this one.
class Scope {
 public:
  Scope(Compilation& compilation, Block& block)
      : compilation_(compilation), block_(block), frame_size_(compilation.program.frame_size) {}

  Scope(const Scope& parent, Block& block, MacroSignature* macro = nullptr)
      : compilation_(parent.compilation_),
        block_(block),
        frame_size_(macro ? macro->frame_size : parent.frame_size_),
        parent_(&parent),
        has_own_frame_(macro != nullptr),
        in_loop_(parent.in_loop_) {}

  // `extra` is an expression that is evaluated in this scope after its block.
  void Resolve(Expression* extra = nullptr) {
    Declare(block_, /*conditional=*/false);
    DeclareReads(extra);
    Bind(block_, /*conditional=*/false);
    Bind(extra, /*conditional=*/false);
  }

 private:
  std::optional<Slot> Find(std::string_view name) const {
    int hops = 0;
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      const auto found = scope->indices_.find(name);
      if (found != scope->indices_.end()) return Slot{hops, found->second};
      if (scope->has_own_frame_) ++hops;
    }
    return std::nullopt;
  }

  int Add(std::string_view name) { return indices_[name] = frame_size_++; }

  int Input(std::string_view name) {
    std::vector<std::string>& names = compilation_.program.inputs;
    const auto [entry, is_new] = compilation_.inputs.try_emplace(name, names.size());
    if (is_new) names.emplace_back(name);
    return entry->second;
  }

  void CheckAssignable(const Expression& variable) {
    compilation_.line = variable.line;
    if (in_loop_ && variable.name == "loop") Fail("cannot assign to 'loop' inside a loop");
  }

  // Parameters need no binding: whoever enters the scope sets them.
  void DeclareParameters(Expression& target) {
    if (target.type == Expression::Type::kVariable) target.slot = {0, Add(target.name)};
    for (const ExpressionPtr& part : target.operands) DeclareParameters(*part);
  }

  void DeclareReads(const Expression* expression) {
    if (expression == nullptr) return;
    if (expression->type == Expression::Type::kVariable && !Find(expression->name)) {
      block_.bindings.push_back({.index = Add(expression->name), .input = Input(expression->name)});
    }
    for (const ExpressionPtr& operand : expression->operands) DeclareReads(operand.get());
  }

  void DeclareWrites(const Expression& target, bool conditional) {
    if (target.type == Expression::Type::kAttribute) return DeclareReads(&target);
    for (const ExpressionPtr& part : target.operands) DeclareWrites(*part, conditional);
    if (target.type != Expression::Type::kVariable) return;
    CheckAssignable(target);
    if (indices_.contains(target.name)) return;
    const std::optional<Slot> outer = Find(target.name);
    block_.bindings.push_back({.index = Add(target.name),
                               .outer = outer.value_or(Slot()),
                               .input = !outer && conditional ? Input(target.name) : -1});
  }

  void Declare(const Block& block, bool conditional) {
    for (const Statement& statement : block.statements) {
      for (const ExpressionPtr& value : statement.values) DeclareReads(value.get());
      if (statement.type != Type::kCapture || !statement.target)
        DeclareReads(statement.value.get());
      if (statement.type == Type::kIf) {
        for (const Block& branch : statement.blocks) Declare(branch, /*conditional=*/true);
      } else if (statement.target && statement.type != Type::kFor &&
                 statement.type != Type::kWith) {
        DeclareWrites(*statement.target, conditional);
      }
    }
  }

  // As in Jinja, an unknown filter or test in a branch is an error only if the branch is taken.
  void Bind(Expression* expression, bool conditional) {
    if (expression == nullptr) return;
    const Expression::Type type = expression->type;
    if (type == Expression::Type::kVariable) expression->slot = Find(expression->name).value();
    const bool is_test = type == Expression::Type::kTest;
    if ((is_test || type == Expression::Type::kFilter) && !expression->builtin && !conditional) {
      compilation_.line = expression->line;
      FailUnsupported("the ", is_test ? "test" : "filter", " '", expression->name, "'");
    }
    for (const ExpressionPtr& operand : expression->operands) {
      Bind(operand.get(), conditional || type == Expression::Type::kConditional);
    }
  }

  void Bind(Block& block, bool conditional) {
    for (Statement& statement : block.statements) {
      const bool is_if = statement.type == Type::kIf;
      for (const ExpressionPtr& value : statement.values) Bind(value.get(), conditional || is_if);
      if (statement.type != Type::kCapture) Bind(statement.value.get(), conditional);
      if (is_if) {
        for (Block& branch : statement.blocks) Bind(branch, /*conditional=*/true);
      } else if (statement.type == Type::kFor) {
        BindLoop(statement);
      } else if (statement.type == Type::kWith) {
        Scope inner(*this, statement.blocks[0]);
        inner.DeclareParameters(*statement.target);
        inner.Resolve();
      } else {
        Bind(statement.target.get(), conditional);
        if (statement.macro) BindMacro(*statement.macro, statement.blocks[0]);
        if (statement.type == Type::kCapture) {
          Scope(*this, statement.blocks[0]).Resolve(statement.value.get());
        }
      }
    }
  }

  static ExpressionPtr CopyTarget(const Expression& target) {
    auto copy = std::make_unique<Expression>(target.type, target.line);
    copy->name = target.name;
    for (const ExpressionPtr& part : target.operands) copy->operands.push_back(CopyTarget(*part));
    return copy;
  }

  void BindLoop(Statement& statement) {
    compilation_.line = statement.line;
    if (FirstUse("loop").Mentions(statement.target.get())) Fail("cannot assign to 'loop'");
    Scope body(*this, statement.blocks[0]);
    body.in_loop_ = true;
    body.DeclareParameters(*statement.loop);
    body.DeclareParameters(*statement.target);
    body.Resolve();
    Scope(*this, statement.blocks[1]).Resolve();
    if (!statement.condition) return;
    // The condition can run ahead of the body, so it has variables of its own.
    Scope condition(*this, statement.blocks[2]);
    statement.condition_target = CopyTarget(*statement.target);
    condition.DeclareParameters(*statement.condition_target);
    condition.Resolve(statement.condition.get());
  }

  void BindMacro(MacroSignature& macro, Block& body) {
    Scope inner(*this, body, &macro);
    for (const ExpressionPtr& parameter : macro.parameters) inner.DeclareParameters(*parameter);
    const auto implicit = [&](std::string_view name) {
      const bool is_used = !inner.indices_.contains(name) && FirstUse(name).IsRead(body) == true;
      return is_used ? inner.Add(name) : -1;
    };
    macro.caller = implicit("caller");
    macro.varargs = implicit("varargs");
    macro.kwargs = implicit("kwargs");
    for (const ExpressionPtr& fallback : macro.defaults) inner.DeclareReads(fallback.get());
    inner.Resolve();
    for (const ExpressionPtr& fallback : macro.defaults) inner.Bind(fallback.get(), false);
  }

  Compilation& compilation_;
  Block& block_;
  int& frame_size_;
  const Scope* parent_ = nullptr;
  bool has_own_frame_ = false;
  bool in_loop_ = false;
  std::map<std::string_view, int> indices_;
};

}  // namespace

Program ResolveScopes(Block body, int& line) {
  Program program = {.body = std::move(body)};
  Compilation compilation = {program, line};
  Scope(compilation, program.body).Resolve();
  return program;
}

}  // namespace chorus::jinja
