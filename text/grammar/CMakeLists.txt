add_subdirectory(xgrammar)

add_library(chorus_grammar STATIC compiler.cc grammar.cc matcher.cc xgrammar_log.cc)
target_link_libraries(chorus_grammar PUBLIC chorus_tokenizer PRIVATE chorus_xgrammar)
chorus_unity(chorus_grammar)
target_link_libraries(chorus_xgrammar INTERFACE $<LINK_ONLY:chorus_grammar>)  # for xgrammar_log.cc
