add_library(chorus_models STATIC
  add_ons.cc
  hf_weights.cc
  model_config.cc
  checkpoint/quantized/matrix_reader.cc
  checkpoint/quantized/stored_matrix.cc
  checkpoint/quantized/view.cc
  checkpoint/random_weights.cc
  checkpoint/safetensors.cc
  checkpoint/tensor_files.cc
  checkpoint/torch_weights.cc
  checkpoint/weight_loader.cc
  checkpoint/weight_loader_quantized.cc
  checkpoint/weight_spec.cc
  checkpoint/weight_store.cc
  config/config_reader.cc
  config/generation.cc
  config/module_rules.cc
  config/quantization.cc
  config/quantization_scheme.cc
  config/rope.cc
  decoder/blocks/attention.cc
  decoder/blocks/block.cc
  decoder/blocks/latent_attention.cc
  decoder/blocks/mixture_of_experts.cc
  decoder/blocks/mlp.cc
  decoder/blocks/recurrent.cc
  decoder/canonical_names.cc
  decoder/decoder.cc
  decoder/layout.cc
  decoder/same_maths.cc
  decoder/unused_tensors.cc
  decoder/vocabulary.cc
  decoder/workspace.cc
  families/blocks.cc
  families/common.cc
  families/deepseek.cc
  families/families.cc
  families/gpt2.cc
  families/granite.cc
  families/llama.cc
  families/mamba.cc
  families/mistral.cc
  families/mixtral.cc
  families/qwen.cc
  families/qwen3_5.cc
  families/qwen3_moe.cc
  quantize/column_share.cc
  quantize/quantizer.cc
  torch/pickle.cc
  torch/strided_read.cc
  torch/torch_archive.cc
  torch/zip.cc)
target_link_libraries(chorus_models PUBLIC chorus_runtime chorus_hub
  PRIVATE chorus_reply LibArchive::LibArchive)

add_subdirectory(megatron)
add_subdirectory(convert)
chorus_unity(chorus_models)

# What needs a whole model, in either format and from anywhere.
add_library(chorus_locate STATIC
  conversion.cc
  locate/megatron_model.cc
  locate/model_files.cc
  locate/new_weights.cc
  locate/text_tools.cc)
target_link_libraries(chorus_locate PUBLIC chorus_megatron PRIVATE chorus_convert)
chorus_unity(chorus_locate)
