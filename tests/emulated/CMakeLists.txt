# The CUDA back end and the program again, on the emulator in place of a GPU.
set(cuda ${PROJECT_SOURCE_DIR}/runtime/cuda)
chorus_emulated_kernels(chorus_emulated_kernels MODULE
  ${CHORUS_KERNEL_SOURCES} ${CHORUS_HOPPER_SOURCES})
set_target_properties(chorus_emulated_kernels PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(chorus_cuda_emulated STATIC ${cuda}/library_paths.cc)
target_link_libraries(chorus_cuda_emulated
  PUBLIC chorus_backend
  PRIVATE chorus_cuda_host chorus_emulator)
chorus_kernel_library(chorus_emulated_kernels emulated chorus_cuda_emulated
  -x c++ -std=c++${CMAKE_CXX_STANDARD} -O2 -DNDEBUG -ffp-contract=off -fno-strict-aliasing -fPIC
  -fvisibility=hidden -Itests/emulator/shadow -I. -include tests/emulator/device/language.h)
chorus_emulated_kernels(chorus_emulated_vendor_kernels MODULE ${CHORUS_VENDOR_SOURCES})
target_link_libraries(chorus_emulated_vendor_kernels PRIVATE chorus_vendor_arithmetic)
chorus_vendor_library(chorus_emulated_vendor_kernels emulated chorus_cuda_emulated
  ${PROJECT_BINARY_DIR}/tests)
# By name first, as a bundle has its own copies.
target_compile_definitions(chorus_cuda_emulated PRIVATE
  CHORUS_CUBLASLT_PATHS="libchorus_cublaslt_stand_in.so:$<TARGET_FILE:chorus_cublaslt_stand_in>"
  CHORUS_NCCL_PATHS="libchorus_nccl_stand_in.so:${PROJECT_BINARY_DIR}/tests/libchorus_nccl_stand_in.so")
add_dependencies(chorus_cuda_emulated chorus_cublaslt_stand_in)
if(TARGET chorus_nccl_stand_in)
  add_dependencies(chorus_cuda_emulated chorus_nccl_stand_in)
endif()

chorus_test_tool(chorus-emulated
  SOURCES ${PROJECT_SOURCE_DIR}/launch/main.cc
  LIBRARIES chorus_launch $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda_emulated>)
# The modules belong beside a program.
foreach(module chorus_mpi chorus_arrow)
  add_dependencies(chorus-emulated ${module})
  add_custom_command(TARGET chorus-emulated POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink
            ../$<TARGET_FILE_NAME:${module}> $<TARGET_FILE_DIR:chorus-emulated>/$<TARGET_FILE_NAME:${module}>)
endforeach()
