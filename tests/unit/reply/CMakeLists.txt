chorus_test_tool(parse_replies SOURCES parse_replies.cc LIBRARIES chorus_reply)
chorus_test(reply_test SOURCES calls_test.cc reply_stream_test.cc response_template_test.cc thinking_test.cc
            LIBRARIES chorus_reply)
