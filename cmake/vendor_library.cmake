# The shared library of FlashInfer's and CUTLASS's kernels, with our adapters. See docs/gpu-kernels.md.

chorus_interface_digest(runtime/cuda/vendor/table.h CHORUS_VENDOR_DIGEST)

set(CHORUS_VENDOR_SOURCES
  expert_product.cu
  latent_decode.cu
  merge_pieces.cu
  paged_decode.cu
  paged_prefill.cu
  ragged_prefill.cu
  table.cu)
list(TRANSFORM CHORUS_VENDOR_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/runtime/cuda/vendor/)

# chorus_vendor_library(TARGET KIND LOADER FOLDER): has all programs that link LOADER look for the
# module TARGET, which has the sources above and goes in FOLDER. It need not be a target at all.
function(chorus_vendor_library target kind loader folder)
  set(interface CHORUS_VENDOR_INTERFACE="${kind}-${CHORUS_VENDOR_DIGEST}")
  target_compile_definitions(${loader} PRIVATE
    ${interface} CHORUS_VENDOR_LIBRARY="${folder}/lib${target}.so")
  if(NOT TARGET ${target})
    return()
  endif()
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/runtime/cuda/vendor/table.cu
    APPEND PROPERTY COMPILE_DEFINITIONS ${interface})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  add_dependencies(${loader} ${target})
endfunction()
