chorus_emulated_kernels(fragment_probes STATIC fragment_probes.cu)
chorus_test_tool(run_twin SOURCES run_twin.cc LIBRARIES fragment_probes)

chorus_emulated_kernels(emulator_test_kernels STATIC
  graph_test.cu hopper_test.cu launch_test.cu memory_test.cu ptx_test.cu stream_test.cu threads_test.cu)
target_link_libraries(emulator_test_kernels PRIVATE GTest::gmock)
chorus_test(emulator_test SOURCES settings_test.cc
  LIBRARIES fragment_probes $<LINK_LIBRARY:WHOLE_ARCHIVE,emulator_test_kernels>)
chorus_runs_tests_of(emulator_test emulator_test_kernels)
