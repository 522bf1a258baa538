chorus_test(http_test
  SOURCES client.cc guard_test.cc lifetime_test.cc limits_test.cc protocol_test.cc
  LIBRARIES chorus_http)
