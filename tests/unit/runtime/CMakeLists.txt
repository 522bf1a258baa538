chorus_test(runtime_test
  SOURCES attention_test.cc linear_test.cc sampler_test.cc scheduler_test.cc thread_pool_test.cc
  LIBRARIES chorus_runtime)
