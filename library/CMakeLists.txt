# The tests link this part with the emulator too.
add_library(chorus_llm OBJECT llm.cc translate.cc)
target_link_libraries(chorus_llm PUBLIC chorus_tasks)
chorus_unity(chorus_llm)

add_library(chorus_library SHARED)
add_library(chorus::chorus ALIAS chorus_library)
target_link_libraries(chorus_library PRIVATE chorus_llm $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)
target_sources(chorus_library PUBLIC FILE_SET HEADERS FILES chorus/llm.h)
target_compile_features(chorus_library INTERFACE cxx_std_17)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(chorus_library PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(chorus_library PROPERTIES
  OUTPUT_NAME chorus EXPORT_NAME chorus LINK_DEPENDS ${exports}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# A program needs none of the libraries that this one uses, but its linker looks for them, and they
# need a C++ library that is as new as they are. A package has them in its own lib/.
get_target_property(abseil absl::status LOCATION)
cmake_path(GET abseil PARENT_PATH dependencies)
target_link_options(chorus_library INTERFACE
  LINKER:--allow-shlib-undefined
  $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}>)
if(NOT dependencies MATCHES "^(/usr)?/lib")
  target_link_options(chorus_library INTERFACE
    LINKER:-rpath-link,${dependencies} LINKER:-rpath,${dependencies})
endif()
add_dependencies(chorus_library chorus_mpi)
# Building the command is then enough for `cmake --install`, which installs both.
add_dependencies(chorus chorus_library)
