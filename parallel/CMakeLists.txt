add_library(chorus_parallel STATIC communicator.cc mesh.cc mpi_communicator.cc world.cc)
target_link_libraries(chorus_parallel
  PUBLIC absl::status absl::statusor absl::strings
  PRIVATE MPI::MPI_CXX)
