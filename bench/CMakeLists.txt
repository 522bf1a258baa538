add_executable(coordinator_bench coordinator_bench.cc)
target_link_libraries(coordinator_bench PRIVATE chorus_data $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)

# It borrows the tests' back end and scratch folder.
find_package(GTest REQUIRED)
add_executable(engine_bench engine_bench.cc)
target_link_libraries(engine_bench PRIVATE chorus_session $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda> GTest::gmock)
