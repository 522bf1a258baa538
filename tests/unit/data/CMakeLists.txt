chorus_test(data_test SOURCES result_formatter_test.cc row_reader_test.cc
  LIBRARIES chorus_data $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)
