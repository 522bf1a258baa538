add_library(chorus_server_api STATIC
  openai_call.cc)
target_link_libraries(chorus_server_api PUBLIC chorus_data)
chorus_unity(chorus_server_api)
