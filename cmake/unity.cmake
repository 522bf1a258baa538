# chorus_unity(TARGET [EXCEPT REGEX]): compiles the target's sources of each folder as one file.
# Most of a source's time goes into the templates of its headers, so this is several times as fast.
# Names in unnamed namespaces must then differ within a folder.
# With CHORUS_UNITY off, those headers are precompiled instead, and an edit recompiles one source.
function(chorus_unity target)
  cmake_parse_arguments(ARG "" "EXCEPT" "" ${ARGN})
  get_target_property(sources ${target} SOURCES)
  if(NOT sources)
    return()
  elseif(ARG_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "${ARG_EXCEPT}")
  endif()
  if(NOT CHORUS_UNITY)
    list(LENGTH sources count)
    if(count GREATER 4)
      target_precompile_headers(${target} PRIVATE <filesystem> <functional> <ranges>
        <absl/status/statusor.h> <absl/strings/str_format.h> <nlohmann/json.hpp>)
    endif()
    return()
  endif()
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${target}_${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON
    # GCC takes an included source for a header, where private types would be a mistake.
    UNITY_BUILD_CODE_BEFORE_INCLUDE "#pragma GCC diagnostic ignored \"-Wsubobject-linkage\"")
endfunction()
