chorus_test(launch_test
  SOURCES command_line_test.cc config_test.cc doctor_test.cc row_reader_test.cc totals_test.cc
  LIBRARIES chorus_launch chorus_check chorus_cuda)
chorus_test(journal_test SOURCES journal_test.cc LIBRARIES chorus_launch chorus_check chorus_cuda)

# test_locks.py preloads it.
add_library(smb_locks MODULE smb_locks.cc)
set_target_properties(smb_locks PROPERTIES
  PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
