add_library(chorus_megatron STATIC
  checkpoint.cc
  hf_config.cc
  hf_families.cc
  hf_gemma.cc
  hf_sparse.cc
  iteration.cc
  legacy.cc
  reconcile.cc
  saved_maths.cc
  saved_rope.cc
  settings.cc
  settings_forms.cc
  tensor_map.cc
  tile_reader.cc
  tiling.cc
  torch_dist.cc)
target_link_libraries(chorus_megatron PUBLIC chorus_models PRIVATE yaml-cpp::yaml-cpp)
chorus_unity(chorus_megatron)
