add_library(chorus_tokenizer STATIC
  added_tokens.cc bpe.cc byte_level.cc component.cc decode_stream.cc decoder.cc metaspace.cc
  normalizer.cc pattern.cc post_processor.cc pre_tokenizer.cc regex_dialect.cc stop_matcher.cc
  tokenizer.cc tokenizer_file.cc unicode.cc)
target_link_libraries(chorus_tokenizer PUBLIC chorus_util PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
