chorus_test(server_test SOURCES service_test.cc
  LIBRARIES chorus_server $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)
