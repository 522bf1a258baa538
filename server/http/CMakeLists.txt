add_library(chorus_http STATIC
  connection.cc exchange.cc guard.cc listener.cc loop.cc outbox.cc request_reader.cc response.cc
  server.cc)
target_include_directories(chorus_http SYSTEM PRIVATE ${Boost_INCLUDE_DIR})
target_link_libraries(chorus_http PUBLIC chorus_util)
chorus_unity(chorus_http)
