add_library(chorus_util STATIC
  console.cc digest.cc display.cc draft_file.cc file.cc file_access.cc file_fence.cc json.cc
  json_text.cc own_files.cc percent.cc scratch_file.cc spawn.cc stop_watcher.cc suggestion.cc
  test_hooks.cc text_decoder.cc utf8.cc)
target_link_libraries(chorus_util
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::flat_hash_map
         absl::flat_hash_set absl::function_ref nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::UTF8PROC PkgConfig::XXHASH Iconv::Iconv ${CMAKE_DL_LIBS})
# These are the process's own state, which the modules that link this library must not take along.
chorus_unity(chorus_util EXCEPT "own_files|stop_watcher|test_hooks")
set_property(SOURCE own_files.cc PROPERTY COMPILE_DEFINITIONS
  CHORUS_PROGRAM_FROM_LIBRARY="${CHORUS_PROGRAM_FROM_LIBRARY}"
  CHORUS_MODULES_FROM_PROGRAM="${CHORUS_MODULES_FROM_PROGRAM}"
  CHORUS_BUILD_FOLDER="${PROJECT_BINARY_DIR}")
