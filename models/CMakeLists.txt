add_subdirectory(hub)

add_library(chorus_models STATIC
  decision_head.cc
  model_config.cc
  checkpoint/canonical_names.cc
  checkpoint/fp8.cc
  checkpoint/hf_weights.cc
  checkpoint/random_weights.cc
  checkpoint/safetensors.cc
  checkpoint/weight_loader.cc
  checkpoint/weight_spec.cc
  config/config_reader.cc
  config/quantization.cc
  config/rope.cc
  decoder/blocks/attention.cc
  decoder/blocks/block.cc
  decoder/blocks/latent_attention.cc
  decoder/blocks/mixture_of_experts.cc
  decoder/blocks/mlp.cc
  decoder/blocks/recurrent.cc
  decoder/decoder.cc
  decoder/layout.cc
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
  families/qwen3_moe.cc)
target_link_libraries(chorus_models PUBLIC chorus_runtime chorus_hub)

add_subdirectory(megatron)
add_subdirectory(convert)
chorus_unity(chorus_models)
