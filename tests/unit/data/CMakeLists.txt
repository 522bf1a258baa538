chorus_test(data_test
  SOURCES declared_columns_test.cc result_formatter_test.cc row_reader_test.cc schema_shape_test.cc
  LIBRARIES chorus_data $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)
# Its tests of Parquet load the Arrow module.
add_dependencies(data_test chorus_arrow)
set_target_properties(data_test PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR})
