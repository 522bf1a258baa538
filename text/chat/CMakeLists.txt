add_library(chorus_chat STATIC
  chat_template.cc
  conversation.cc
  deepseek_templates.cc
  jinja/access.cc
  jinja/arithmetic.cc
  jinja/call.cc
  jinja/comparison.cc
  jinja/dict.cc
  jinja/error.cc
  jinja/evaluation.cc
  jinja/expression_parser.cc
  jinja/format_spec.cc
  jinja/formatting.cc
  jinja/global_functions.cc
  jinja/interpreter.cc
  jinja/iteration.cc
  jinja/json_printing.cc
  jinja/lexer.cc
  jinja/methods.cc
  jinja/number_filters.cc
  jinja/parser.cc
  jinja/predicates.cc
  jinja/printing.cc
  jinja/scopes.cc
  jinja/sequence_filters.cc
  jinja/string_methods.cc
  jinja/string_operations.cc
  jinja/template.cc
  jinja/text_filters.cc
  jinja/unicode.cc
  jinja/value.cc
  special_tokens.cc
  template_files.cc)
target_link_libraries(chorus_chat PUBLIC chorus_util PRIVATE absl::cleanup PkgConfig::UTF8PROC)
chorus_unity(chorus_chat EXCEPT ^jinja/)
