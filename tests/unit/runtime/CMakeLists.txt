chorus_test(runtime_test SOURCES scheduler_test.cc thread_pool_test.cc LIBRARIES chorus_runtime)

# One suite for every back end. The program that it is linked into decides what CUDA is.
add_library(op_suite OBJECT
  attention_test.cc grouped_linear_test.cc head_ops_test.cc linear_test.cc op_fixture.cc
  real_size_test.cc recurrence_test.cc routing_test.cc row_ops_test.cc sampler_test.cc step_test.cc)
target_link_libraries(op_suite PUBLIC chorus_check GTest::gmock)
chorus_unity(op_suite)

chorus_test(ops_test SOURCES bf16_products_test.cc LIBRARIES op_suite chorus_cuda hwy::hwy)
chorus_runs_tests_of(ops_test op_suite)

if(TARGET chorus_cuda_emulated)
  chorus_test_tool(ops_emulated_test LIBRARIES op_suite chorus_cuda_emulated GTest::gtest_main)
  chorus_runs_tests_of(ops_emulated_test op_suite)
  # The seed shuffles the emulator's threads.
  foreach(seed 1 2)
    add_test(NAME ops_emulated_test_${seed}
             COMMAND sh -c [[GTEST_FILTER="${GTEST_FILTER:-*}-Cpu*" exec "$0"]] $<TARGET_FILE:ops_emulated_test>)
    set_tests_properties(ops_emulated_test_${seed} PROPERTIES LABELS ops_emulated_test
      ENVIRONMENT CHORUS_EMULATOR_SEED=${seed} FAIL_REGULAR_EXPRESSION "SKIPPED")
  endforeach()
  set_property(TEST ops_emulated_test_2 APPEND PROPERTY LABELS slow:matrix)
endif()
