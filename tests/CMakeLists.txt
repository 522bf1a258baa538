find_package(GTest REQUIRED)

# chorus_test(NAME SOURCES ... LIBRARIES ...): one GoogleTest binary, build/PRESET/tests/NAME.
function(chorus_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  chorus_test_tool(${name} SOURCES ${ARG_SOURCES}
                   LIBRARIES ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  chorus_unity(${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS ${name})
endfunction()

# A program that the Python tests drive.
function(chorus_test_tool name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  chorus_runs_tests_of(${name} ${name})
endfunction()

# chorus_runs_tests_of(PROGRAM TARGET): tells `scripts/test FILE` to build PROGRAM for a source of
# TARGET. It then runs the ctest entries that have PROGRAM as a label.
set(programs_by_source ${CMAKE_CURRENT_BINARY_DIR}/programs_by_source.tsv)
file(WRITE ${programs_by_source} "")
function(chorus_runs_tests_of program target)
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  foreach(source IN LISTS sources)
    file(REAL_PATH ${source} path)
    file(APPEND ${programs_by_source} "${path}\t${program}\n")
  endforeach()
endfunction()

if(CHORUS_HAS_CUDA)
  add_subdirectory(emulator)
  add_subdirectory(emulated)
  add_subdirectory(unit/cuda)
endif()

add_subdirectory(unit/util)
add_subdirectory(unit/tokenizer)
add_subdirectory(unit/chat)
add_subdirectory(unit/hub)
add_subdirectory(unit/parallel)
add_subdirectory(unit/runtime)
add_subdirectory(unit/trace)
add_subdirectory(unit/models)
add_subdirectory(unit/megatron)
add_subdirectory(unit/coordinator)
add_subdirectory(unit/session)
add_subdirectory(unit/data)
add_subdirectory(unit/batch)
add_subdirectory(unit/launch)
add_subdirectory(fuzz)
