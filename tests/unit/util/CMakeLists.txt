chorus_test(util_test SOURCES json_test.cc utf8_test.cc LIBRARIES chorus_util)
