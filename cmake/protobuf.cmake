# chorus_protobuf(NAME FILE [IMPORTS NAMES...]): the library chorus_NAME_proto, whose users include
# "NAME.pb.h". The files that it imports are beside it.
add_custom_target(chorus_messages)  # every generated header, for clang-tidy
function(chorus_protobuf name file)
  cmake_parse_arguments(ARG "" "" IMPORTS ${ARGN})
  # Outside any folder whose headers clang-tidy checks.
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  cmake_path(ABSOLUTE_PATH file)
  cmake_path(GET file PARENT_PATH folder)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb.cc ${generated}/${name}.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated} -I${folder} ${name}.proto
    DEPENDS ${file} protobuf::protoc)
  add_custom_target(chorus_${name}_header DEPENDS ${generated}/${name}.pb.h)
  add_dependencies(chorus_messages chorus_${name}_header)

  add_library(chorus_${name}_proto STATIC ${generated}/${name}.pb.cc)
  add_dependencies(chorus_${name}_proto chorus_${name}_header)
  target_include_directories(chorus_${name}_proto SYSTEM PUBLIC ${generated})
  target_link_libraries(chorus_${name}_proto PUBLIC protobuf::libprotobuf-lite)
  foreach(import IN LISTS ARG_IMPORTS)
    add_dependencies(chorus_${name}_header chorus_${import}_header)
    target_link_libraries(chorus_${name}_proto PUBLIC chorus_${import}_proto)
  endforeach()
endfunction()
