add_library(chorus_reply STATIC
  argument_types.cc built_in_formats.cc call_grammar.cc call_probe.cc call_syntax.cc
  content_parser.cc control_tokens.cc keyword_arguments.cc passages.cc python_calls.cc
  python_regex.cc python_values.cc region_stream.cc regions.cc reply_format.cc reply_reader.cc
  reply_stream.cc response_template.cc sorted_text.cc structural_tags.cc thinking_split.cc
  thinking_stream.cc xml_arguments.cc)
target_link_libraries(chorus_reply PUBLIC chorus_chat chorus_tokenizer chorus_util
                      PRIVATE PkgConfig::PCRE2)
chorus_unity(chorus_reply)
