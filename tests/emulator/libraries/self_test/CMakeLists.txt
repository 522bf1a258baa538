chorus_test(cublaslt_stand_in_test SOURCES cublaslt_test.cc
            LIBRARIES chorus_cublaslt_stand_in hwy::hwy)
if(NOT TARGET chorus_nccl_stand_in)
  return()
endif()

chorus_test(nccl_stand_in_test SOURCES nccl_alone_test.cc LIBRARIES chorus_nccl_stand_in hwy::hwy)
chorus_test_tool(nccl_stand_in_ranks_test SOURCES nccl_ranks_test.cc
                 LIBRARIES chorus_nccl_stand_in hwy::hwy MPI::MPI_CXX GTest::gtest)

# As in tests/support/cli.py.
set(mpirun ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none
           --mca pml ob1 --mca btl self,sm -n 4)
if(CHORUS_SANITIZE)
  list(APPEND mpirun --mca memory ^patcher -x UCX_MEM_EVENTS=no -x ASAN_OPTIONS=detect_leaks=0)
endif()

# nccl_ranks_test(NAME FILTER [MESSAGE]): with a message, the job must fault and print it.
function(nccl_ranks_test name filter)
  add_test(NAME ${name}
           COMMAND ${mpirun} $<TARGET_FILE:nccl_stand_in_ranks_test> --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS nccl_stand_in_ranks_test)
  if(ARGN)
    set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "emulator: ${ARGN}")
  endif()
endfunction()

nccl_ranks_test(nccl_stand_in_ranks_test Nccl.*)
foreach(subject Operation Count Type Capture Registration WindowSize WindowOffset)
  nccl_ranks_test(nccl_stand_in_fault_${subject} NcclFault.${subject} "NCCL ranks disagree")
endforeach()
nccl_ranks_test(nccl_stand_in_fault_InPlace NcclFault.InPlace "ncclAllGather: the buffers overlap")
nccl_ranks_test(nccl_stand_in_fault_WindowInUse NcclFault.WindowInUse "ncclCommWindowDeregister: wait")
