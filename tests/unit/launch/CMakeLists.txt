chorus_test(launch_test SOURCES command_line_test.cc row_reader_test.cc LIBRARIES chorus_launch)
