add_library(chorus_schema STATIC
  formats.cc json_schema.cc keywords.cc node.cc reader.cc references.cc search_pattern.cc
  strict_json.cc validator.cc values.cc
  mask/cases.cc mask/numbers.cc mask/regex_tree.cc mask/regex_writer.cc mask/shapes.cc
  mask/strings.cc mask/writer.cc)
target_link_libraries(chorus_schema PUBLIC chorus_util PRIVATE absl::int128 PkgConfig::PCRE2)
chorus_unity(chorus_schema)
