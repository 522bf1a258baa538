# These load models in their own process: on the CPU, and on the emulated GPU if it is built.
set(gpu_library chorus_cuda)
if(CHORUS_HAS_CUDA)
  set(gpu_library chorus_cuda_emulated)
endif()
chorus_test(session_test
  SOURCES guide_test.cc library_test.cc reload_test.cc row_packer_test.cc scheduling_test.cc
          self_check_test.cc session_test.cc upkeep_test.cc
  LIBRARIES chorus_llm chorus_check $<LINK_LIBRARY:WHOLE_ARCHIVE,${gpu_library}>)
target_compile_definitions(session_test PRIVATE
  CHORUS_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests" CHORUS_HAS_CUDA=$<BOOL:${CHORUS_HAS_CUDA}>)

chorus_test_tool(llm_driver SOURCES llm_driver.cc
  LIBRARIES chorus::chorus nlohmann_json::nlohmann_json)
