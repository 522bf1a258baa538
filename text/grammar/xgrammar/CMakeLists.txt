# XGrammar, from its sources. Its own CMake files ask for -O3 with LTO, which takes far longer.
if(NOT EXISTS ${CHORUS_XGRAMMAR_DIR}/PKG-INFO)
  message(FATAL_ERROR "XGrammar's sources are not in ${CHORUS_XGRAMMAR_DIR}. Run scripts/build once, "
    "or set CHORUS_XGRAMMAR_DIR to the unpacked sdist; see docs/install.md")
endif()
# We use its private headers, so no other release will do.
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS requirements.txt)
file(STRINGS requirements.txt wanted REGEX "^xgrammar==")
string(REGEX MATCH "[0-9.]+" wanted "${wanted}")
file(STRINGS ${CHORUS_XGRAMMAR_DIR}/PKG-INFO found REGEX "^Version: " LIMIT_COUNT 1)
if(NOT found STREQUAL "Version: ${wanted}")
  message(FATAL_ERROR "chorus needs XGrammar ${wanted}, and ${CHORUS_XGRAMMAR_DIR} has ${found}")
endif()

# The same flags in every preset, with no warnings or sanitizers, so that ccache compiles it once.
string(TOUPPER "${CMAKE_BUILD_TYPE}" configuration)
set(CMAKE_CXX_FLAGS_${configuration} "-O2 -DNDEBUG")
set_directory_properties(PROPERTIES
  COMPILE_OPTIONS "-w;-fPIC;-fno-semantic-interposition" COMPILE_DEFINITIONS "" INCLUDE_DIRECTORIES "")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # keeps clang-tidy away

set(root ${CHORUS_XGRAMMAR_DIR})
file(GLOB sources ${root}/cpp/*.cc ${root}/cpp/converter_ext/*.cc ${root}/cpp/support/*.cc)
# Its masks and its matcher, which we don't use; see text/grammar/mask_table.h.
list(FILTER sources EXCLUDE REGEX
  "/(compiled_grammar|earley_parser|grammar_compiler|grammar_matcher|testing)\\.cc$")
add_library(chorus_xgrammar STATIC ${sources})
target_include_directories(chorus_xgrammar SYSTEM PUBLIC
  ${root}/include ${root}/cpp ${root}/3rdparty/picojson ${root}/3rdparty/dlpack/include)
# With XGRAMMAR_LOG_CUSTOMIZE, its errors and warnings go to ../program/xgrammar_log.cc.
target_compile_definitions(chorus_xgrammar PUBLIC
  XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
