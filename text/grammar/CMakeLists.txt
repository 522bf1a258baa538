add_subdirectory(xgrammar)

# The only program that holds XGrammar. It links nothing else, so that it starts quickly.
add_executable(chorus-grammar
  program/flatten.cc program/main.cc program/regex.cc program/repair.cc program/translate.cc
  program/xgrammar_log.cc)
target_link_libraries(chorus-grammar PRIVATE chorus_xgrammar Threads::Threads)
set_target_properties(chorus-grammar PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(CHORUS_UNITY)
  chorus_unity(chorus-grammar)
endif()

add_library(chorus_grammar STATIC
  child_compiler.cc closure.cc compiler.cc grammar.cc mask_table.cc matcher.cc state_table.cc
  vocabulary.cc)
target_link_libraries(chorus_grammar PUBLIC chorus_tokenizer PRIVATE absl::node_hash_map)
add_dependencies(chorus_grammar chorus-grammar)
chorus_unity(chorus_grammar)
