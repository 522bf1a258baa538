# What cmake --install puts where. See docs/install.md.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Libraries, below the prefix")
include(GNUInstallDirs)

# The program finds its modules through its run path, wherever the prefix is.
set(module_folder ${CMAKE_INSTALL_LIBDIR}/chorus)
file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/chorus)
set_property(TARGET chorus APPEND PROPERTY INSTALL_RPATH $ORIGIN/${from_program})
set(modules chorus_mpi chorus_arrow)
if(CHORUS_HAS_CUDA)
  list(APPEND modules chorus_kernels)
endif()
if(TARGET chorus_vendor_kernels)
  list(APPEND modules chorus_vendor_kernels)
endif()
set_target_properties(chorus ${modules} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS chorus)
install(TARGETS ${modules} LIBRARY DESTINATION ${module_folder})

# As in the checkout, so that the links between them hold.
set(data_folder ${CMAKE_INSTALL_DATADIR}/chorus)
file(RELATIVE_PATH data_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/chorus)
set_source_files_properties(launch/plan/batch_script.cc TARGET_DIRECTORY chorus_launch PROPERTIES
  COMPILE_DEFINITIONS CHORUS_DATA_FROM_PROGRAM="${data_from_program}")
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${data_folder})
install(DIRECTORY configs docs slurm DESTINATION ${data_folder} USE_SOURCE_PERMISSIONS)

function(install_completion shell folder name)
  set(script ${PROJECT_BINARY_DIR}/generated/completion.${shell})
  # The last install may have been root's.
  install(CODE "file(REMOVE [[${script}]])
                execute_process(COMMAND [[$<TARGET_FILE:chorus>]] completion ${shell}
                                OUTPUT_FILE [[${script}]] COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name})
endfunction()
install_completion(bash bash-completion/completions chorus)
install_completion(zsh zsh/site-functions _chorus)
install_completion(fish fish/vendor_completions.d chorus.fish)
