# Builds by itself against an installed chorus; see docs/library.md.
cmake_minimum_required(VERSION 3.25)
project(chorus_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(chorus 0.2 REQUIRED)
endif()

add_executable(generate generate.cc)
target_compile_features(generate PRIVATE cxx_std_20)
target_link_libraries(generate PRIVATE chorus::chorus)
