chorus_test(grammar_test
  SOURCES compiler_test.cc matcher_test.cc random_grammars_test.cc sources_test.cc
  LIBRARIES chorus_grammar PkgConfig::PCRE2)
