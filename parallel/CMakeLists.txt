add_library(chorus_mpi MODULE mpi_communicator.cc mpi_world.cc)
target_link_libraries(chorus_mpi PRIVATE absl::status absl::statusor absl::strings MPI::MPI_CXX)
set_target_properties(chorus_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(chorus_parallel STATIC communicator.cc mesh.cc world.cc)
target_link_libraries(chorus_parallel
  PUBLIC absl::status absl::statusor absl::strings
  PRIVATE chorus_util ${CMAKE_DL_LIBS})
target_compile_definitions(chorus_parallel PRIVATE CHORUS_MPI_MODULE="$<TARGET_FILE_NAME:chorus_mpi>")
