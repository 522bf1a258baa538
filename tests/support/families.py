"""The models of tiny_models.py."""

DENSE_MODELS = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "granite_dense"]
MOE_MODELS = ["mixtral", "qwen3_moe", "deepseek_v3"]
HYBRID_MODELS = ["granite_hybrid", "qwen3_5", "qwen3_5_moe"]
# These are tried with every feature and layout.
CORE_MODELS = [*DENSE_MODELS, *MOE_MODELS, *HYBRID_MODELS]

# These mostly vary the same blocks, so test_families.py gives each a shorter round.
OTHER_DENSE_MODELS = ["gemma3", "gemma4", "ministral3", "phi3", "olmo2", "olmo3", "smollm3"]
SPARSE_MODELS = ["deepseek_v32", "glm_moe_dsa", "deepseek_v4"]
OTHER_MOE_MODELS = [
    "gemma4_moe",
    "gpt_oss",
    "nemotron_h",
    "qwen3_next",
    "glm4_moe",
    "glm4_moe_lite",
    "minimax_m2",
    *SPARSE_MODELS,
]
OTHER_MODELS = [*OTHER_DENSE_MODELS, *OTHER_MOE_MODELS]
ALL_MODELS = [*CORE_MODELS, *OTHER_MODELS]
