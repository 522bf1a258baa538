chorus_test(hub_test SOURCES hub_test.cc LIBRARIES chorus_hub)
chorus_test_tool(hub_fetch SOURCES hub_fetch.cc LIBRARIES chorus_hub)
