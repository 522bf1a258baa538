add_library(chorus_reply STATIC
  argument_types.cc built_in_formats.cc call_grammar.cc call_probe.cc content_parser.cc
  control_tokens.cc python_calls.cc python_regex.cc python_values.cc regions.cc reply_format.cc
  reply_reader.cc response_template.cc thinking_split.cc
  xml_arguments.cc)
target_link_libraries(chorus_reply PUBLIC chorus_chat chorus_tokenizer chorus_util
                      PRIVATE PkgConfig::PCRE2)
chorus_unity(chorus_reply)
