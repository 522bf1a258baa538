chorus_test(launch_test SOURCES command_line_test.cc config_test.cc flag_effects_test.cc
  LIBRARIES chorus_launch $<LINK_LIBRARY:WHOLE_ARCHIVE,chorus_cuda>)
