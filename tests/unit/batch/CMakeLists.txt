chorus_test(batch_test SOURCES journal_test.cc totals_test.cc LIBRARIES chorus_batch $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)

# test_locks.py preloads it.
add_library(smb_locks MODULE smb_locks.cc)
set_target_properties(smb_locks PROPERTIES
  PREFIX "" SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
