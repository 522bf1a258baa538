if(NOT CHORUS_FUZZ)
  chorus_test(fuzz_test SOURCES seeded_test.cc targets.cc LIBRARIES chorus_launch chorus_cuda)
  target_compile_definitions(fuzz_test PRIVATE CHORUS_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
  return()
endif()

# Only the parsers, as the whole program would take long to build again.
set(parsers
  launch/console.cc
  launch/digest.cc
  launch/stop_watcher.cc
  launch/test_hooks.cc
  launch/input/chat_messages.cc
  launch/input/input_row.cc
  launch/input/openai_request.cc
  launch/input/text/csv_header.cc
  launch/input/text/csv_record.cc
  launch/input/text/csv_rows.cc
  launch/input/text/decompressor.cc
  launch/input/text/json_document.cc
  launch/input/text/line_rows.cc
  launch/input/text/text_rows.cc
  launch/input/text/text_stream.cc
  launch/journal/contents.cc
  launch/journal/frames.cc
  launch/journal/generation.cc
  launch/journal/identity.cc
  launch/journal/reader.cc
  launch/journal/records.cc
  launch/options/sampling_settings.cc
  launch/options/suggestion.cc
  launch/tables/column_shapes.cc
  models/checkpoint/safetensors.cc
  models/checkpoint/tensor_files.cc
  models/torch/pickle.cc
  models/torch/strided_read.cc
  models/torch/zip.cc
  runtime/dtype.cc)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
chorus_test_tool(chorus_fuzz SOURCES libfuzzer.cc targets.cc ${parsers}
  LIBRARIES chorus_tokenizer chorus_chat chorus_journal_proto hwy::hwy
            LibArchive::LibArchive PkgConfig::XXHASH PkgConfig::LIBZ PkgConfig::ZSTD)
chorus_unity(chorus_fuzz)
target_compile_definitions(chorus_fuzz PRIVATE CHORUS_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
target_link_options(chorus_fuzz PRIVATE -fsanitize=fuzzer)
