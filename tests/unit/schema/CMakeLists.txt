chorus_test_tool(check_schema SOURCES check_schema.cc LIBRARIES chorus_schema)
chorus_test(schema_test SOURCES for_grammar_test.cc json_schema_test.cc LIBRARIES chorus_schema)
