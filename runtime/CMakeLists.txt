# Apart from the engine, so that the op tests need not compile the tokenizer and the templates.
add_library(chorus_backend STATIC
  backend.cc
  dtype.cc
  expert_parallel.cc
  parcel_plan.cc
  step_plan.cc
  tensor_parallel.cc
  cpu/amx.cc
  cpu/choose_entries.cc
  cpu/cores.cc
  cpu/cpu_backend.cc
  cpu/entries.cc
  cpu/gated_norm.cc
  cpu/hyper_connections.cc
  cpu/instruction_set.cc
  cpu/integer_linear.cc
  cpu/linear.cc
  cpu/logit_math.cc
  cpu/memory.cc
  cpu/packed_matrix.cc
  cpu/plain_attention.cc
  cpu/prepare_recurrence.cc
  cpu/quantized_panel.cc
  cpu/round_weights.cc
  cpu/routing.cc
  cpu/rowwise.cc
  cpu/sampler.cc cpu/history.cc
  cpu/scan_recurrence.cc
  cpu/sparse_attention.cc
  cpu/system_files.cc
  cpu/thread_pool.cc
  cpu/tiled_attention.cc
  cpu/widen_panel.cc
  cuda/attention_planner.cc # those of this folder need no toolkit
  cuda/candidates.cc
  cuda/expansion_plan.cc
  cuda/op_shapes.cc
  cuda/sizes.cc
  cuda/step_runs.cc
  cuda/vendor_plans.cc)
target_link_libraries(chorus_backend
  PUBLIC chorus_parallel chorus_util Threads::Threads
  PRIVATE hwy::hwy)

# Highway includes each kernel's file again for every instruction set.
chorus_unity(chorus_backend EXCEPT ^cpu/)
if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  # Its vectors are only fast once they are inlined.
  get_target_property(kernels chorus_backend SOURCES)
  list(FILTER kernels INCLUDE REGEX ^cpu/)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
endif()

add_library(chorus_runtime STATIC
  engine/block_keeper.cc
  engine/block_pool.cc
  engine/cache_layout.cc
  engine/cache_tables.cc
  engine/cohort.cc
  engine/drafter.cc
  engine/engine.cc
  engine/executor.cc
  engine/executor_memory.cc
  engine/job_order.cc
  engine/mask_maker.cc
  engine/route_log.cc
  engine/scheduler.cc
  engine/scheduler_admission.cc
  engine/scheduler_blocks.cc
  engine/scheduler_drafts.cc
  engine/snapshot_pool.cc
  engine/warm_up.cc)
target_link_libraries(chorus_runtime
  PUBLIC chorus_backend chorus_tokenizer chorus_chat absl::node_hash_map
  PRIVATE PkgConfig::XXHASH)
chorus_unity(chorus_runtime)

add_subdirectory(check)
add_subdirectory(cuda)
add_subdirectory(trace)
