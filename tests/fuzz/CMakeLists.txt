if(NOT CHORUS_FUZZ)
  chorus_test(fuzz_test SOURCES request_targets.cc seeded_test.cc targets.cc
    LIBRARIES chorus_batch chorus_http chorus_reply chorus_schema $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)
  target_compile_definitions(fuzz_test PRIVATE CHORUS_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
  return()
endif()

# Only the parsers, as the whole program would take long to build again.
set(parsers
  tasks/prompts/chat_messages.cc
  tasks/prompts/chat_renderer.cc
  data/input/text/byte_source.cc
  data/input/input_row.cc
  tasks/constraint.cc
  tasks/openai_request.cc
  tasks/results.cc
  tasks/row.cc
  data/input/text/csv_header.cc
  data/input/text/csv_record.cc
  data/input/text/csv_rows.cc
  data/input/text/decompressor.cc
  data/input/text/json_document.cc
  data/input/text/line_rows.cc
  data/input/text/text_rows.cc
  data/input/text/text_stream.cc
  batch/journal/contents.cc
  batch/journal/frames.cc
  tasks/generate/saved_tokens.cc
  batch/journal/identity.cc
  batch/journal/reader.cc
  batch/journal/records.cc
  tasks/sampling_settings.cc
  data/tables/column_shapes.cc
  models/checkpoint/safetensors.cc
  models/checkpoint/tensor_files.cc
  models/torch/pickle.cc
  models/torch/strided_read.cc
  models/torch/zip.cc
  runtime/dtype.cc)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
chorus_test_tool(chorus_fuzz SOURCES libfuzzer.cc request_targets.cc targets.cc ${parsers}
  LIBRARIES chorus_http chorus_tokenizer chorus_chat chorus_reply chorus_schema chorus_journal_proto
            chorus_tasks_proto hwy::hwy LibArchive::LibArchive PkgConfig::XXHASH PkgConfig::LIBZ PkgConfig::ZSTD)
chorus_unity(chorus_fuzz)
target_compile_definitions(chorus_fuzz PRIVATE CHORUS_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
target_link_options(chorus_fuzz PRIVATE -fsanitize=fuzzer)
