"""The models of tiny_models.py that chorus runs."""

DENSE_MODELS = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "granite_dense"]
MOE_MODELS = ["mixtral", "qwen3_moe", "deepseek_v3"]
HYBRID_MODELS = ["granite_hybrid", "qwen3_5", "qwen3_5_moe"]
ALL_MODELS = [*DENSE_MODELS, *MOE_MODELS, *HYBRID_MODELS]
