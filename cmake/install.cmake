# What cmake --install puts where. See docs/install.md.

# The program finds its modules through its run path, wherever the prefix is.
set(module_folder ${CMAKE_INSTALL_LIBDIR}/chorus)
set_property(TARGET chorus APPEND PROPERTY INSTALL_RPATH $ORIGIN/${CHORUS_MODULES_FROM_PROGRAM})
set_property(TARGET chorus_library APPEND PROPERTY INSTALL_RPATH $ORIGIN/chorus)
set(modules chorus_mpi chorus_arrow chorus-grammar)
if(CHORUS_HAS_CUDA)
  list(APPEND modules chorus_kernels)
endif()
if(TARGET chorus_vendor_kernels)
  list(APPEND modules chorus_vendor_kernels)
endif()
set_target_properties(chorus chorus_library ${modules} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS chorus)
install(TARGETS ${modules} DESTINATION ${module_folder})

# For find_package(chorus).
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/chorus)
install(TARGETS chorus_library EXPORT chorus FILE_SET HEADERS)
install(EXPORT chorus NAMESPACE chorus:: FILE chorusConfig.cmake DESTINATION ${package_folder})
include(CMakePackageConfigHelpers)
write_basic_package_version_file(generated/chorusConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/chorusConfigVersion.cmake
  DESTINATION ${package_folder})

# As in the checkout, so that the links between them hold.
set(data_folder ${CMAKE_INSTALL_DATADIR}/chorus)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${data_folder})
install(DIRECTORY configs docs examples slurm DESTINATION ${data_folder} USE_SOURCE_PERMISSIONS)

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
