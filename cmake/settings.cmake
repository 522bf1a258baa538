# Compiler settings that every target shares.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

function(add_cxx_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

# A multiply-add that the compiler fuses on one instruction set and not on another changes the bytes.
add_cxx_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# The static libraries also go into shared ones. Nothing replaces their functions at load time, so
# the compiler may still inline them.
add_cxx_options(-fPIC -fno-semantic-interposition)
if(CHORUS_WERROR)
  add_cxx_options(-Werror)
endif()
if(CHORUS_SANITIZE)
  add_cxx_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # With null checks, GCC cannot evaluate Abseil's comparisons of function pointers at compile time.
  add_cxx_options(-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  # Abseil's hash tables would otherwise change their layout, and no longer match its library.
  add_compile_definitions(NDEBUG_SANITIZER)
  add_link_options(-fsanitize=address,undefined)
endif()
if(CHORUS_FUZZ)
  add_cxx_options(-fsanitize=fuzzer-no-link -Wno-unknown-warning-option)
endif()
add_link_options(LINKER:--as-needed)

include_directories(${PROJECT_SOURCE_DIR})

# Where an installation's parts are, as seen from each other.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Libraries, below the prefix")
include(GNUInstallDirs)
file(RELATIVE_PATH CHORUS_DATA_FROM_PROGRAM
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/chorus)
file(RELATIVE_PATH CHORUS_PROGRAM_FROM_LIBRARY
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR}/chorus)
file(RELATIVE_PATH CHORUS_MODULES_FROM_PROGRAM
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/chorus)
