add_library(chorus_session STATIC
  cache_size.cc
  describe.cc
  device.cc
  loader.cc
  loader_links.cc
  notices.cc
  session.cc
  sizes.cc
  upkeep.cc
  doctor/candidates.cc
  doctor/devices.cc
  doctor/doctor.cc
  doctor/findings.cc
  doctor/links.cc
  doctor/machine.cc
  op_bench/bench.cc
  op_bench/cases.cc
  op_timing/any_op.cc
  op_timing/operands.cc
  op_timing/recording.cc
  op_timing/timing.cc
  plan/counting_backend.cc
  plan/counting_group.cc
  plan/forecast.cc
  plan/hardware.cc
  plan/layouts.cc
  plan/nccl_memory.cc
  plan/search.cc
  self_check/checks.cc
  self_check/collectives.cc
  self_check/link_trials.cc
  self_check/model_problem.cc
  self_check/row_pattern.cc
  self_check/self_check.cc
  tuning/job_trials.cc
  tuning/results.cc
  tuning/trial_ops.cc
  tuning/trial_process.cc
  tuning/trial_worker.cc
  tuning/tuning.cc)
# A program adds chorus_cuda, or in the tests chorus_cuda_emulated. That comes earlier on the linker's
# command line than this library does, and so must be linked as a WHOLE_ARCHIVE.
target_link_libraries(chorus_session
  PUBLIC chorus_locate chorus_trace
  PRIVATE chorus_check absl::cleanup ${CMAKE_DL_LIBS})
target_include_directories(chorus_session SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(chorus_session PRIVATE CHORUS_VERSION="${PROJECT_VERSION}"
  CHORUS_MPI_MODULE="$<TARGET_FILE_NAME:chorus_mpi>")
chorus_unity(chorus_session)

# The configs of the models that chorus doctor --bench knows, as entries of a C++ map.
block()
  foreach(name deepseek-v3 llama-70b qwen3-30b-a3b qwen3-4b qwen3.5-9b)
    set(config ${CMAKE_CURRENT_SOURCE_DIR}/op_bench/models/${name}.json)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${config})
    file(READ ${config} text)
    string(APPEND entries "{\"${name}\", R\"(${text})\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/bench_models.inc CONTENT "@entries@" @ONLY)
endblock()
