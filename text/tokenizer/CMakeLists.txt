add_library(chorus_tokenizer STATIC
  added_tokens.cc alignment.cc bpe.cc byte_level.cc component.cc decode_stream.cc decoder.cc locate.cc
  metaspace.cc normalizer.cc pattern.cc post_processor.cc pre_tokenizer.cc ranked_tokens.cc
  regex_dialect.cc response_stream.cc sentence_piece.cc side_files.cc stop_matcher.cc tekken.cc
  thinking.cc tiktoken.cc tokenizer.cc tokenizer_file.cc unicode.cc vocab_and_merges.cc)
target_link_libraries(chorus_tokenizer PUBLIC chorus_util PRIVATE
  chorus_chat PkgConfig::PCRE2 PkgConfig::SENTENCEPIECE PkgConfig::UTF8PROC protobuf::libprotobuf-lite)
chorus_unity(chorus_tokenizer)
