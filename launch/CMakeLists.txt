add_library(chorus_launch STATIC
  console.cc
  model_files.cc
  tokenize.cc
  generate/generate.cc
  generate/replica.cc
  generate/report.cc
  generate/result_format.cc
  generate/row_loop.cc
  generate/row_preparer.cc
  generate/row_settings.cc
  input/line_reader.cc
  input/prompt_builder.cc
  input/row_reader.cc
  options/command_line.cc
  options/flags.cc
  options/sampling_settings.cc
  options/suggestion.cc
  output/json_row.cc
  output/row_writer.cc)
target_link_libraries(chorus_launch PUBLIC chorus_models PRIVATE CLI11::CLI11)
target_compile_definitions(chorus_launch PRIVATE CHORUS_VERSION="${PROJECT_VERSION}")

add_executable(chorus main.cc)
target_link_libraries(chorus PRIVATE chorus_launch)
set_target_properties(chorus PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# A copy of the program elsewhere still finds the MPI module.
set_target_properties(chorus PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR})
add_dependencies(chorus chorus_mpi)
