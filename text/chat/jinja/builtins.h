// The tables of filters, tests, methods and global functions.
#pragma once

#include <span>
#include <string_view>

#include "text/chat/jinja/call.h"

namespace chorus::jinja {

std::span<const Builtin> NumberFilters();
std::span<const Builtin> SequenceFilters();
std::span<const Builtin> Tests();
std::span<const Builtin> StringMethods();
std::span<const Builtin> GlobalFunctions();

// Null for a name that we don't implement.
const Builtin* FindFilter(std::string_view name);
inline const Builtin* FindTest(std::string_view name) { return FindBuiltin(Tests(), name); }

// Null if Python's type has no such attribute.
const Builtin* FindMethod(const Value& object, std::string_view name);
// The name, in static storage, of a method that the sandbox hides; else empty.
std::string_view FindMutatingMethod(const Value& object, std::string_view name);

// `{% set target.name = value %}`.
void SetAttribute(const Value& target, const Value& name, Value value);

}  // namespace chorus::jinja
