add_library(chorus_launch STATIC
  batch_script.cc
  commands.cc
  plan_command.cc
  plan_report.cc
  rank_watch.cc
  terminal.cc
  options/command_line.cc
  options/completion.cc
  options/config_file.cc
  options/config_flags.cc
  options/duration.cc
  options/flag_lookup.cc
  options/flags.cc
  options/session_flags.cc
  options/settle.cc
  options/task_flags.cc)
target_link_libraries(chorus_launch PUBLIC chorus_batch chorus_server PRIVATE CLI11::CLI11 yaml-cpp::yaml-cpp)
target_compile_definitions(chorus_launch PRIVATE CHORUS_VERSION="${PROJECT_VERSION}"
  CHORUS_DATA_FROM_PROGRAM="${CHORUS_DATA_FROM_PROGRAM}")
chorus_unity(chorus_launch)

add_executable(chorus main.cc)
target_link_libraries(chorus PRIVATE chorus_launch $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)
set_target_properties(chorus PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# A copy of the program elsewhere still finds the modules.
set_target_properties(chorus PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR})
add_dependencies(chorus chorus_mpi chorus_arrow chorus-grammar)
