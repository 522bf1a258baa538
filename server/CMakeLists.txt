add_subdirectory(http)
add_subdirectory(api)

add_library(chorus_server STATIC
  control.cc
  front_end.cc
  metrics.cc
  open_call.cc
  replies.cc
  router.cc
  serve.cc
  service.cc)
target_link_libraries(chorus_server PUBLIC chorus_server_api chorus_http)
chorus_unity(chorus_server)
