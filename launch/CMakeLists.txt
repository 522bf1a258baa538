chorus_protobuf(journal journal/journal.proto)

add_library(chorus_launch STATIC
  console.cc
  convert.cc
  device.cc
  digest.cc
  megatron_model.cc
  model_files.cc
  rank_watch.cc
  spawn.cc
  stop_watcher.cc
  test_hooks.cc
  text_tools.cc
  tokenize.cc
  totals.cc
  bench/bench.cc
  bench/cases.cc
  doctor/candidates.cc
  doctor/checks.cc
  doctor/collectives.cc
  doctor/devices.cc
  doctor/doctor.cc
  doctor/findings.cc
  doctor/link_trials.cc
  doctor/links.cc
  doctor/machine.cc
  doctor/model_problem.cc
  doctor/row_pattern.cc
  doctor/self_check.cc
  generate/generation_runner.cc
  generate/openai_response.cc
  generate/opening.cc
  generate/reasoning.cc
  generate/result_format.cc
  generate/row_preparer.cc
  generate/row_settings.cc
  input/chat_messages.cc
  input/chat_renderer.cc
  input/dataset_layout.cc
  input/earlier_job.cc
  input/input_files.cc
  input/input_row.cc
  input/openai_request.cc
  input/logged_tables.cc
  input/partitions.cc
  input/path_pattern.cc
  input/prompt_builder.cc
  input/prompt_template.cc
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
  job/cache_size.cc
  job/column_stash.cc
  job/job.cc
  job/job_files.cc
  job/job_rows.cc
  job/job_sizes.cc
  job/job_trace.cc
  job/kept_defaults.cc
  job/notices.cc
  job/replica.cc
  job/replica_links.cc
  job/report.cc
  job/row_loop.cc
  job/row_transfer.cc
  journal/carrier.cc
  journal/contents.cc
  journal/fingerprints.cc
  journal/frames.cc
  journal/generation.cc
  journal/identity.cc
  journal/lock.cc
  journal/read_back.cc
  journal/reader.cc
  journal/records.cc
  journal/resumable_output.cc
  journal/run_record.cc
  journal/task_source.cc
  journal/weights_digest.cc
  journal/writer.cc
  op_timing/any_op.cc
  op_timing/operands.cc
  op_timing/recording.cc
  op_timing/timing.cc
  options/command_line.cc
  options/completion.cc
  options/config_file.cc
  options/config_flags.cc
  options/duration.cc
  options/flag_lookup.cc
  options/flags.cc
  options/sampling_settings.cc
  options/suggestion.cc
  output/card_metadata.cc
  output/columns.cc
  output/csv_writer.cc
  output/dataset_card.cc
  output/dataset_folder.cc
  output/hf_command.cc
  output/hub_upload.cc
  output/json_row.cc
  output/openai_batch.cc
  output/output_files.cc
  output/public_record.cc
  output/repo_card.cc
  output/row_writer.cc
  output/side_file.cc
  output/table_output.cc
  output/text_sink.cc
  plan/batch_script.cc
  plan/counting_backend.cc
  plan/counting_group.cc
  plan/forecast.cc
  plan/hardware.cc
  plan/layouts.cc
  plan/nccl_memory.cc
  plan/plan.cc
  plan/report.cc
  scoring/continuation.cc
  scoring/decide.cc
  scoring/html_page.cc
  scoring/lookahead.cc
  scoring/opening.cc
  scoring/questions.cc
  scoring/score.cc
  scoring/scored_text.cc
  scoring/scoring_row.cc
  scoring/scoring_runner.cc
  scoring/scoring_work.cc
  scoring/settings.cc
  scoring/terminal_view.cc
  status/export.cc
  status/job_state.cc
  status/status.cc
  tables/column_shapes.cc
  tables/tables.cc
  tuning/job_trials.cc
  tuning/results.cc
  tuning/trial_ops.cc
  tuning/trial_process.cc
  tuning/trial_worker.cc
  tuning/tuning.cc)
target_link_libraries(chorus_launch PUBLIC chorus_coordinator chorus_models chorus_megatron chorus_trace PRIVATE chorus_check chorus_convert CLI11::CLI11 yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
target_link_libraries(chorus_launch PRIVATE chorus_journal_proto absl::cleanup absl::time PkgConfig::XXHASH PkgConfig::LIBZ PkgConfig::ZSTD LibArchive::LibArchive)
target_compile_definitions(chorus_launch PRIVATE CHORUS_VERSION="${PROJECT_VERSION}"
  CHORUS_ARROW_MODULE="$<TARGET_FILE_NAME:chorus_arrow>")
set_source_files_properties(doctor/machine.cc PROPERTIES
  COMPILE_DEFINITIONS CHORUS_MPI_MODULE="$<TARGET_FILE_NAME:chorus_mpi>")

# The configs of the models that chorus doctor --bench knows, as entries of a C++ map.
block()
  foreach(name deepseek-v3 llama-70b qwen3-30b-a3b qwen3-4b qwen3.5-9b)
    set(config ${CMAKE_CURRENT_SOURCE_DIR}/bench/models/${name}.json)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${config})
    file(READ ${config} text)
    string(APPEND entries "{\"${name}\", R\"(${text})\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/bench_models.inc CONTENT "@entries@" @ONLY)
endblock()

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

add_executable(chorus main.cc)
# chorus_launch leaves the choice of the CUDA library to the program, as the tests have another.
target_link_libraries(chorus PRIVATE chorus_launch chorus_cuda)
set_target_properties(chorus PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# A copy of the program elsewhere still finds the modules.
set_target_properties(chorus PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR})
add_dependencies(chorus chorus_mpi chorus_arrow)
chorus_unity(chorus_launch)
