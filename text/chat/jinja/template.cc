#include "text/chat/jinja/template.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/interpreter.h"
#include "text/chat/jinja/parser.h"
#include "text/chat/jinja/scopes.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::jinja {
namespace {

absl::Status ToStatus(const Error& error, std::string_view name, int line) {
  absl::StatusCode code = absl::StatusCode::kInvalidArgument;
  if (error.cause() == Error::Cause::kUnsupported) code = absl::StatusCode::kUnimplemented;
  if (error.cause() == Error::Cause::kLimit) code = absl::StatusCode::kResourceExhausted;
  return {code, absl::StrCat(name, ", line ", line, ": ", error.what())};
}

void GrantForInput(size_t bytes, Budget& budget) {
  budget.Grant(bytes * kStepsPerInputByte, bytes * kMemoryPerInputByte);
}

// The value borrows the strings of `json`.
Value Import(const Json& json, int& depth, Budget& budget) {
  const DepthGuard guard(depth, kMaxValueDepth);
  GrantForInput(sizeof(Value), budget);
  if (json.is_string()) {
    const std::string& text = json.get_ref<const std::string&>();
    GrantForInput(text.size(), budget);
    return Value::Borrow(text);
  }
  if (json.is_array()) {
    std::vector<Value> items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(Import(item, depth, budget));
    return Value::List(std::move(items), budget);
  }
  if (json.is_object()) {
    auto dict = std::make_shared<Dict>(budget, json.size());
    for (const auto& [key, member] : json.get_ref<const Json::object_t&>()) {
      GrantForInput(key.size(), budget);
      dict->Set(Value::Borrow(key), Import(member, depth, budget));
    }
    return Value::FromDict(std::move(dict));
  }
  if (json.is_binary()) return Value::BorrowLongInt(DigitsOf(json));
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number_unsigned()) return Value::Int(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::Int(json.get<int64_t>());
  return json.is_number_float() ? Value::Float(json.get<double>()) : Value::None();
}

std::vector<Value> ImportInputs(const Program& program, Template::Variables variables,
                                Budget& budget) {
  std::vector<Value> inputs;
  inputs.reserve(program.inputs.size());
  uint64_t longest_list = 0;
  for (const std::string& name : program.inputs) {
    if (const Json* json = variables(name)) {
      int depth = 0;
      inputs.push_back(Import(*json, depth, budget));
      if (json->is_array()) longest_list = std::max<uint64_t>(longest_list, json->size());
    } else if (const Builtin* function = FindBuiltin(GlobalFunctions(), name)) {
      inputs.push_back(Function::Make(*function, {}, budget));
    } else {
      inputs.push_back(Value::Undefined(Value::Borrow(name)));
    }
  }
  const uint64_t messages = std::min(longest_list, kMaxPairedMessages);
  budget.Grant(messages * messages * kStepsPerMessagePair, 0);
  return inputs;
}

}  // namespace

absl::StatusOr<Template> Template::Compile(std::string name, std::string_view source,
                                           const std::tm& now) {
  if (source.size() > kMaxSourceBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(name, ": a template may have at most ", kMaxSourceBytes, " bytes"));
  }
  if (const size_t at = FindInvalidUtf8(source); at != std::string_view::npos) {
    return Invalid(name, ": not valid UTF-8 at byte ", at + 1);
  }
  int line = 1;
  std::shared_ptr<const Program> program;
  try {
    Block body = ParseTemplate(Tokenize(source, line), line);
    program = std::make_shared<Program>(ResolveScopes(std::move(body), line));
  } catch (const Error& error) {
    return ToStatus(error, name, line);
  }
  return Template(std::move(name), std::move(program), now);
}

const std::vector<std::string>& Template::names() const { return program_->inputs; }

absl::StatusOr<std::string> Template::Render(Variables variables, bool strict) const {
  int line = 1;
  try {
    Context context = {.now = now_, .strict = strict};
    const std::vector<Value> inputs = ImportInputs(*program_, variables, context.budget);
    TextBuilder out(context.budget);
    Interpreter(context, inputs, line).Run(*program_, out);
    return std::move(out).TakeString();
  } catch (const Error& error) {
    return ToStatus(error, name_, line);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(absl::StrCat(name_, ", line ", line, ": out of memory"));
  }
}

absl::StatusOr<std::tm> TemplateTime() {
  constexpr std::time_t kYear10000 = 253'402'300'800;
  std::tm now = {};
  std::time_t seconds = std::time(nullptr);
  const char* epoch = std::getenv("SOURCE_DATE_EPOCH");
  if (epoch == nullptr || *epoch == '\0') {
    localtime_r(&seconds, &now);
    return now;
  }
  if (!absl::SimpleAtoi(epoch, &seconds) || seconds < 0 || seconds >= kYear10000) {
    return Invalid("SOURCE_DATE_EPOCH must be a number of seconds since 1970, not ",
                   PreviewJson(epoch));
  }
  gmtime_r(&seconds, &now);
  return now;
}

}  // namespace chorus::jinja
