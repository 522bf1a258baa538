chorus_test_tool(render_chat SOURCES render_chat.cc LIBRARIES chorus_chat)
chorus_test(chat_test SOURCES chat_template_test.cc jinja_test.cc
            LIBRARIES chorus_chat Threads::Threads)
target_compile_definitions(chat_test PRIVATE
  CHORUS_SNIPPETS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/snippets.txt")
