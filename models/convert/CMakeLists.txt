add_library(chorus_convert STATIC
  compressed_tensors.cc
  dist_metadata.cc
  gemma_settings.cc
  megatron_writer.cc
  output_folder.cc
  pickle_writer.cc
  run_config.cc
  safetensors_writer.cc
  side_files.cc
  source_model.cc
  sparse_settings.cc
  torch_archive.cc
  written_files.cc
  yaml_text.cc)
target_link_libraries(chorus_convert PUBLIC chorus_megatron
  PRIVATE LibArchive::LibArchive PkgConfig::XXHASH yaml-cpp::yaml-cpp)
chorus_unity(chorus_convert)
