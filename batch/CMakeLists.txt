chorus_protobuf(journal journal/journal.proto)

add_library(chorus_batch STATIC
  first_rows.cc
  hub_upload.cc
  identify.cc
  implied_columns.cc
  job.cc
  job_files.cc
  job_record.cc
  job_rows.cc
  job_trace.cc
  kept_defaults.cc
  settings.cc
  side_file.cc
  summary.cc
  tokenize.cc
  totals.cc
  journal/carrier.cc
  journal/contents.cc
  journal/fingerprints.cc
  journal/frames.cc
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
  status/export.cc
  status/job_state.cc
  status/status.cc)
target_link_libraries(chorus_batch
  PUBLIC chorus_data chorus_journal_proto
  PRIVATE absl::cleanup absl::time)
target_compile_definitions(chorus_batch PRIVATE CHORUS_VERSION="${PROJECT_VERSION}")
chorus_unity(chorus_batch)
