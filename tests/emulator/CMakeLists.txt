# The CUDA runtime's C API on the CPU. See docs/emulator.md.
add_library(chorus_emulator SHARED
  device/barriers.cc
  device/copy_engine.cc
  device/fiber.cc
  device/grid.cc
  device/group_products.cc
  device/shared_memory.cc
  device/warp_operations.cc
  faults.cc
  guards.cc
  host/api_copies.cc
  host/api_devices.cc
  host/api_errors.cc
  host/api_graphs.cc
  host/api_launch.cc
  host/api_memory.cc
  host/api_streams.cc
  host/call.cc
  host/capture.cc
  host/stream.cc
  library_faults.cc
  memory.cc
  settings.cc)
target_include_directories(chorus_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
# Public, because a linker with a sysroot cannot find what a shared library needs by itself.
target_link_libraries(chorus_emulator PUBLIC
  absl::function_ref absl::str_format absl::strings absl::symbolize Threads::Threads)
target_compile_options(chorus_emulator PRIVATE -fno-semantic-interposition)
target_link_options(chorus_emulator PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(chorus_emulator PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
chorus_unity(chorus_emulator)
# The inner loops check the addresses that kernels give them, and guards.cc touches poisoned bytes.
set_source_files_properties(
  device/barriers.cc device/copy_engine.cc device/fiber.cc device/grid.cc device/group_products.cc
  device/shared_memory.cc device/warp_operations.cc guards.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all;-fno-strict-aliasing")

# chorus_emulated_kernels(TARGET STATIC|MODULE SOURCES...): a library of .cu files, compiled as C++.
# Call it in another directory than the one that gives the same files to nvcc.
function(chorus_emulated_kernels target type)
  set(emulator ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(${target} ${type} ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(${target} BEFORE PRIVATE ${emulator}/shadow)
  # Kernels read arrays through vector types, as is usual in CUDA.
  target_compile_options(${target} PRIVATE
    "SHELL:-include ${emulator}/device/language.h" -Wno-unknown-pragmas -fno-strict-aliasing)
  if(CHORUS_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # AddressSanitizer would otherwise keep a second stack of megabytes for each fiber.
    target_compile_options(${target} PRIVATE --param=asan-use-after-return=0)
  endif()
  target_link_libraries(${target} PUBLIC chorus_emulator)
endfunction()

add_subdirectory(libraries)
add_subdirectory(self_test)
