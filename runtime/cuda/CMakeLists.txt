if(NOT CHORUS_HAS_CUDA)
  add_library(chorus_cuda STATIC absent.cc nvtx_absent.cc)
  target_link_libraries(chorus_cuda PUBLIC chorus_backend)
  return()
endif()

# The host code calls only the runtime's C API, so the emulated build links the same objects.
add_library(chorus_cuda_host OBJECT
  attention.cc
  blas.cc
  cuda_backend.cc
  event_clock.cc
  fp8_inputs.cc
  gpus.cc
  graph_cache.cc
  handles.cc
  kernel_library.cc
  latent_expander.cc
  linear.cc
  portable_attention.cc
  shared_library.cc
  side_stream.cc
  staged_communicator.cc
  step_inputs.cc
  stream.cc
  uploader.cc
  vendor_attention.cc
  watchdog.cc)
target_include_directories(chorus_cuda_host SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(chorus_cuda_host PUBLIC chorus_backend absl::flat_hash_map ${CMAKE_DL_LIBS})
if(NCCL_INCLUDE_DIR)
  target_sources(chorus_cuda_host PRIVATE nccl_communicator.cc nccl_settings.cc)
  target_include_directories(chorus_cuda_host SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
else()
  target_sources(chorus_cuda_host PRIVATE nccl_absent.cc)
endif()
if(NVTX_INCLUDE_DIR)
  target_sources(chorus_cuda_host PRIVATE nvtx_ranges.cc)
  target_include_directories(chorus_cuda_host SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
else()
  target_sources(chorus_cuda_host PRIVATE nvtx_absent.cc)
endif()

chorus_unity(chorus_cuda_host)

add_library(chorus_kernels MODULE ${CHORUS_KERNEL_SOURCES})
set_target_properties(chorus_kernels PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} CUDA_RUNTIME_LIBRARY Static)

# The runtime is static and finds the driver by itself. The other libraries are loaded on demand:
# by name, else from where they were at build time.
add_library(chorus_cuda STATIC library_paths.cc)
target_link_libraries(chorus_cuda
  PUBLIC chorus_backend
  PRIVATE chorus_cuda_host CUDA::cudart_static)
separate_arguments(release_flags UNIX_COMMAND "${CMAKE_CUDA_FLAGS_RELEASE}")
chorus_kernel_library(chorus_kernels cuda chorus_cuda
  -std=c++${CMAKE_CUDA_STANDARD} ${release_flags} ${CHORUS_NVCC_FLAGS} -I.
  -Xcompiler=-fPIC,-fvisibility=hidden)
set(cublaslt libcublasLt.so.${CUDAToolkit_VERSION_MAJOR})
set(nccl_paths libnccl.so.2)
if(NCCL_INCLUDE_DIR)
  cmake_path(GET NCCL_INCLUDE_DIR PARENT_PATH nccl_root)
  string(APPEND nccl_paths :${nccl_root}/lib/libnccl.so.2)
endif()
target_compile_definitions(chorus_cuda PRIVATE
  CHORUS_CUBLASLT_PATHS="${cublaslt}:${CUDAToolkit_LIBRARY_DIR}/${cublaslt}"
  CHORUS_NCCL_PATHS="${nccl_paths}")

add_subdirectory(vendor)
