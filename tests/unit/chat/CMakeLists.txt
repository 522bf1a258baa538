chorus_test_tool(render_chat SOURCES render_chat.cc LIBRARIES chorus_chat)
