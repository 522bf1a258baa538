chorus_test(runtime_test SOURCES executor_test.cc scheduler_test.cc thread_pool_test.cc
            windows_test.cc LIBRARIES chorus_runtime)

# One suite for every back end. The program that it is linked into decides what CUDA is.
add_library(op_suite OBJECT
  attention_test.cc attention_twin.cc gpu_quantized_test.cc grouped_linear_test.cc head_ops_test.cc
  latent_test.cc linear_test.cc op_fixture.cc quantized_cache_test.cc quantized_linear_test.cc real_size_test.cc
  recurrence_test.cc routing_test.cc row_ops_test.cc sampler_test.cc sparse_test.cc step_test.cc vendor_attention_test.cc
  warp_group_test.cc)
target_link_libraries(op_suite PUBLIC chorus_check GTest::gmock)
chorus_unity(op_suite)

chorus_test(ops_test SOURCES bf16_products_test.cc LIBRARIES op_suite chorus_cuda hwy::hwy)
chorus_runs_tests_of(ops_test op_suite)

if(TARGET chorus_cuda_emulated)
  chorus_test_tool(ops_emulated_test LIBRARIES op_suite chorus_cuda_emulated GTest::gtest_main)
  chorus_runs_tests_of(ops_emulated_test op_suite)
  # emulated_ops(NAME SEED LEFT_OUT LABELS...): the seed shuffles the emulator's threads. A shell adds
  # the filter to that of `scripts/test FILE`, which a flag would replace.
  function(emulated_ops name seed left_out)
    add_test(NAME ${name} COMMAND sh -c [[GTEST_FILTER="${GTEST_FILTER:-*}-$1" exec "$0"]]
                                  $<TARGET_FILE:ops_emulated_test> ${left_out})
    set_tests_properties(${name} PROPERTIES LABELS "ops_emulated_test;${ARGN}"
      ENVIRONMENT "CHORUS_EMULATOR_SEED=${seed};CHORUS_EMULATOR_CAPABILITY=90"
      FAIL_REGULAR_EXPRESSION "SKIPPED" COST 100)
  endfunction()
  # fp16 takes the same code as bf16.
  emulated_ops(ops_emulated_test_1 1 Cpu*:*/fp16)
  emulated_ops(ops_emulated_test_2 2 Cpu* slow:matrix)
endif()
