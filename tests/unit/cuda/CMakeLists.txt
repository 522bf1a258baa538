chorus_test(cuda_planning_test SOURCES candidates_test.cc planning_test.cc vendor_plans_test.cc
  LIBRARIES chorus_cuda_emulated chorus_emulator)
