add_library(chorus_data STATIC
  output_files.cc
  path_pattern.cc
  input/dataset_layout.cc
  input/input_files.cc
  input/input_row.cc
  input/logged_tables.cc
  input/partitions.cc
  input/recorded_rows.cc
  input/row_reader.cc
  input/text/archive_rows.cc
  input/text/byte_source.cc
  input/text/csv_header.cc
  input/text/csv_record.cc
  input/text/csv_rows.cc
  input/text/decompressor.cc
  input/text/json_document.cc
  input/text/line_rows.cc
  input/text/text_rows.cc
  input/text/text_stream.cc
  output/answer_json.cc
  output/card_metadata.cc
  output/columns.cc
  output/csv_writer.cc
  output/dataset_card.cc
  output/dataset_folder.cc
  output/hf_command.cc
  output/html_page.cc
  output/json_row.cc
  output/openai_batch.cc
  output/openai_choice.cc
  output/openai_logprobs.cc
  output/openai_response.cc
  output/public_record.cc
  output/repo_card.cc
  output/result_formatter.cc
  output/row_writer.cc
  output/scored_text.cc
  output/table_output.cc
  output/terminal_view.cc
  output/text_sink.cc
  tables/column_shapes.cc
  tables/declared_columns.cc
  tables/pandas_numbers.cc
  tables/schema_choices.cc
  tables/schema_shape.cc
  tables/tables.cc)
target_link_libraries(chorus_data
  PUBLIC chorus_tasks
  PRIVATE absl::cleanup absl::time yaml-cpp::yaml-cpp PkgConfig::LIBZ PkgConfig::ZSTD
          LibArchive::LibArchive ${CMAKE_DL_LIBS})
target_compile_definitions(chorus_data PRIVATE
  CHORUS_ARROW_MODULE="$<TARGET_FILE_NAME:chorus_arrow>")
chorus_unity(chorus_data)

add_library(chorus_arrow MODULE
  tables/arrow/categories.cc
  tables/arrow/entry.cc
  tables/arrow/from_json.cc
  tables/arrow/int96.cc
  tables/arrow/output_schema.cc
  tables/arrow/parquet_writer.cc
  tables/arrow/table_metadata.cc
  tables/arrow/table_rows.cc
  tables/arrow/times.cc
  tables/arrow/to_json.cc)
target_link_libraries(chorus_arrow PRIVATE chorus_util absl::time Parquet::parquet_shared Arrow::arrow_shared)
set_target_properties(chorus_arrow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
chorus_unity(chorus_arrow)
