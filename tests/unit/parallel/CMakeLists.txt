chorus_test(parallel_test SOURCES mesh_test.cc LIBRARIES chorus_parallel)
