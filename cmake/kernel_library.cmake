# The GPU kernels' shared library, and the recipe by which bench/gpu_check/rebuild.py builds it again
# on a machine that has only a compiler. See docs/gpu-check.md.

# Sets `result` to `file` and all of the project's headers that it includes, directly or not.
function(chorus_included_files file result)
  set(waiting ${file})
  set(found)
  while(waiting)
    list(POP_FRONT waiting next)
    if(NOT next IN_LIST found)
      list(APPEND found ${next})
      file(STRINGS ${PROJECT_SOURCE_DIR}/${next} lines REGEX "^#include \"")
      list(TRANSFORM lines REPLACE "^#include \"([^\"]*)\".*" "\\1")
      list(APPEND waiting ${lines})
    endif()
  endwhile()
  list(SORT found)
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Sets `result` to a digest of `header` and all that it includes: what the program and a library
# share. bench/gpu_check/kernel_sources.py computes the same.
function(chorus_interface_digest header result)
  chorus_included_files(${header} headers)
  list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(digests "")
  foreach(header IN LISTS headers)
    file(SHA256 ${header} digest)
    string(APPEND digests ${digest})
  endforeach()
  string(SHA256 digest "${digests}")
  string(SUBSTRING ${digest} 0 16 digest)
  set(${result} ${digest} PARENT_SCOPE)
endfunction()
chorus_interface_digest(runtime/cuda/kernels/table.h CHORUS_KERNEL_DIGEST)

set(CHORUS_KERNEL_SOURCES
  choose_entries.cu
  chunked_scan.cu
  decode_attention.cu
  entries.cu
  expand_latents.cu
  few_token_product.cu
  flash_attention.cu
  float_product.cu
  grouped_product.cu
  hyper_connections.cu
  norms.cu
  plain_attention.cu
  prepare_attention.cu
  prepare_chunked_scan.cu
  prepare_usual_attention.cu
  quantized_product.cu
  random.cu
  recurrence.cu
  routing.cu
  rowwise.cu
  sample.cu
  sparse_attention.cu
  step.cu
  streamed_codes_product.cu
  sum_rows.cu
  table.cu
  tensor_core_product.cu)
list(TRANSFORM CHORUS_KERNEL_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/)
# These have machine code for Hopper alone, and no PTX.
set(CHORUS_HOPPER_SOURCES ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/hopper/product.cu)

# chorus_kernel_library(TARGET KIND LOADER FLAGS...): makes the module TARGET, which has the sources
# above, the kernels of all programs that link LOADER. KIND is cuda or emulated. FLAGS are those
# that a rebuild gives the compiler in the checkout's root, less the GPU's architecture.
function(chorus_kernel_library target kind loader)
  set(interface CHORUS_KERNEL_INTERFACE="${kind}-${CHORUS_KERNEL_DIGEST}")
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/table.cu
    APPEND PROPERTY COMPILE_DEFINITIONS ${interface})
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_compile_definitions(${loader} PRIVATE
    ${interface} CHORUS_KERNEL_LIBRARY="$<TARGET_FILE:${target}>")
  add_dependencies(${loader} ${target})

  set(objects $<TARGET_OBJECTS:${target}>)
  if(kind STREQUAL cuda)
    add_library(${target}_hopper OBJECT ${CHORUS_HOPPER_SOURCES})
    set_target_properties(${target}_hopper PROPERTIES
      CUDA_ARCHITECTURES 90a-real CUDA_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
    target_link_libraries(${target} PRIVATE ${target}_hopper)
    string(APPEND objects $<SEMICOLON>$<TARGET_OBJECTS:${target}_hopper>)
  endif()

  list(JOIN ARGN "\", \"" flags)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/generated/kernels-${kind}.json CONTENT "{
  \"library\": \"$<TARGET_FILE:${target}>\",
  \"objects\": [\"$<JOIN:${objects},\"$<COMMA> \">\"],
  \"interface\": \"${CHORUS_KERNEL_DIGEST}\",
  \"cuda_version\": \"${CUDAToolkit_VERSION}\",
  \"flags\": [\"${flags}\"]
}
")
endfunction()
