add_library(chorus_server_api STATIC
  decision_call.cc
  fields.cc
  generate_call.cc
  openai_call.cc
  tokenize.cc)
target_link_libraries(chorus_server_api PUBLIC chorus_data)
chorus_unity(chorus_server_api)
