chorus_protobuf(tasks tasks.proto)
chorus_protobuf(messages messages.proto IMPORTS tasks)

add_library(chorus_coordinator STATIC
  addresses.cc
  coordinator.cc
  dispatcher.cc
  membership.cc
  messages.cc
  network.cc
  prefix_keys.cc
  rank_link.cc
  root_link.cc
  socket_link.cc
  task_board.cc)
target_link_libraries(chorus_coordinator
  PUBLIC chorus_util chorus_parallel chorus_messages_proto
  PRIVATE absl::hash cppzmq)
chorus_unity(chorus_coordinator)
