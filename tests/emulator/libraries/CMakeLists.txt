# Libraries with the symbols of cuBLASLt and NCCL, for the emulated device. See docs/emulator.md.
function(chorus_stand_in target)
  add_library(${target} SHARED ${ARGN} values.cc)
  target_link_libraries(${target} PUBLIC chorus_emulator)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  # Queued work holds a library's code, so dlclose must leave it loaded.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  # The linker of a conda toolchain does not follow a library's run path to its dependencies.
  target_link_options(${target} INTERFACE LINKER:--allow-shlib-undefined)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# Inner loops. The callers have checked every buffer's bounds and alignment.
set_source_files_properties(attention_row.cc matrix_product.cc values.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-sanitize=all")

chorus_stand_in(chorus_cublaslt_stand_in
  cublaslt_matmul.cc cublaslt_objects.cc cublaslt_problem.cc matrix_product.cc)

# The rest of the stand-ins for FlashInfer and CUTLASS is in ../shadow/, as those are templates.
add_library(chorus_vendor_arithmetic STATIC attention_row.cc matrix_product.cc values.cc)
target_link_libraries(chorus_vendor_arithmetic PUBLIC chorus_emulator)
set_target_properties(chorus_vendor_arithmetic PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

if(NCCL_INCLUDE_DIR)
  chorus_stand_in(chorus_nccl_stand_in
    mpi_exchange.cc nccl_api.cc nccl_communicator.cc nccl_launch.cc nccl_operation.cc)
  target_include_directories(chorus_nccl_stand_in SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
  target_link_libraries(chorus_nccl_stand_in PRIVATE absl::strings MPI::MPI_CXX)
endif()

if(NVTX_INCLUDE_DIR)
  add_library(chorus_nvtx_logger MODULE nvtx_logger.cc)
  target_include_directories(chorus_nvtx_logger SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
  set_target_properties(chorus_nvtx_logger PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

add_subdirectory(self_test)
