"""Every field of Megatron-Core 0.21's TransformerConfig and of the model configs around it.

Each is judged from Megatron's source. The fields that hold callbacks are never saved.
"""


def words(*texts):
    return {word for text in texts for word in text.split()}


# The family of the Qwen3 MoE sample computes none of these. Each has a value that turns it on.
REFUSED = {
    "heterogeneous_block_specs": True,
    "rotary_interleaved": True,
    "no_rope_freq": 2,
    "apply_residual_connection_post_layernorm": True,
    "qk_l2_norm": True,
    "activation_func_clamp_value": 7.0,
    "activation_func_tanh_clamp_scale": 4.0,
    "activation_func_tanh_clamp_scale_linear": 25.0,
    "glu_linear_offset": 1.0,
    "use_mup": True,
    "enable_mhc_connections": True,
    "wide_residual": {"num_streams": 2},
    "attn_logit_softcapping": 50.0,
    "softmax_type": "off-by-one",
    "moe_apply_probs_on_input": True,
    "moe_latent_size": 32,
    "moe_mlp_glu_interleave_size": 8,
    "moe_shared_expert_glu_interleave_size": 8,
    "moe_router_force_load_balancing": True,
    "moe_router_force_biased": 0.5,
    "moe_router_topk_limited_devices": 2,
    "moe_shortcut_connection": True,
    "moe_num_hash_layers": 1,
}
# They go into the config, or find the weights, or are refused at some values.
USED = words(
    """
    _target_ activation_func add_bias_linear add_qkv_bias attention_output_gate beta_fast beta_slow
    bias_activation_fusion experimental_attention_variant expert_model_parallel_size
    expert_tensor_parallel_size extra_checkpoint_metadata ffn_hidden_size gated_linear_unit
    hidden_size hybrid_layer_pattern hybrid_override_pattern hybrid_stack_spec is_hybrid_model
    kv_channels kv_lora_rank layernorm_epsilon layernorm_zero_centered_gamma linear_attention_freq
    linear_conv_kernel_dim linear_key_head_dim linear_num_key_heads linear_num_value_heads
    linear_value_head_dim make_vocab_size_divisible_by mamba_head_dim mamba_num_groups
    mamba_num_heads mamba_state_dim moe_expert_capacity_factor moe_ffn_hidden_size moe_layer_freq
    moe_router_enable_expert_bias moe_router_group_topk moe_router_load_balancing_type
    moe_router_num_groups moe_router_pre_softmax moe_router_score_function moe_router_topk
    moe_router_topk_scaling_factor moe_shared_expert_gate moe_shared_expert_intermediate_size mscale
    mscale_all_dim multi_latent_attention normalization num_attention_heads num_layers
    num_moe_experts num_query_groups original_max_position_embeddings pipeline_model_parallel_size
    position_embedding_type q_lora_rank qk_head_dim qk_layernorm qk_pos_emb_head_dim rope_scaling
    rope_scaling_factor rope_type rotary_base rotary_percent rotary_scaling_factor
    seq_len_interpolation_factor seq_length share_embeddings_and_output_weights should_pad_vocab
    softmax_scale tensor_model_parallel_size transformer_layer_spec v_head_dim
    use_te_activation_func use_transformer_engine_op_fuser
    virtual_pipeline_model_parallel_size vocab_size window_attn_skip_freq window_size yarn_beta_fast
    yarn_beta_slow yarn_correction_range_round_to_int yarn_mscale yarn_mscale_all_dim
    yarn_original_max_position_embeddings yarn_rotary_scaling_factor
    """
)
HARMLESS = words(
    # They take effect only under a setting, a layer or a layer spec that is refused, or under the
    # two kinds of sparse attention, where they are read.
    """
    attention_latent_norm_epsilon csa_compress_ratios csa_compress_rotary_base csa_dense_mode
    csa_window_size dsa_fwd_use_dense_attn dsa_indexer_head_dim dsa_indexer_k_norm_epsilon
    dsa_indexer_k_norm_fp32 dsa_indexer_kpool dsa_indexer_kpool_always_select_tail
    dsa_indexer_kpool_use_quantization dsa_indexer_loss_coeff dsa_indexer_mode dsa_indexer_n_heads
    dsa_indexer_qk_proj_use_quantization dsa_indexer_rope_interleaved dsa_indexer_rotate_activation
    dsa_indexer_scoring_relu dsa_indexer_skip_topk_offset dsa_indexer_topk dsa_indexer_topk_freq
    dsa_indexer_use_sparse_loss dsa_indexer_weights_proj_output_dtype
    dsa_indexer_weights_proj_use_quantization dsa_kernel_backend dsa_reset_indexer_on_load
    gdp_cutedsl_kernel gdp_g_clamp_value gdp_num_chunk_states_to_recompute gdp_num_householder
    hash_moe_vocab_size hybrid_attention_ratio hybrid_mlp_ratio mhc_fused_backend
    mhc_init_gating_factor mhc_keep_mappings_in_fp32 mhc_learned_output_contract
    mhc_norm_eps_inside_sqrt mhc_num_residual_streams mhc_recompute_attn_cuda_graph_split
    mhc_recompute_layer_num mhc_sinkhorn_iterations moe_router_qb_num_bins
    moe_router_quantile_balancing_ema moe_router_quantile_balancing_estimation_scope
    moe_shortcut_disable_mtp moe_shortcut_parallel moe_shortcut_post_norm
    moe_use_norm_before_up_proj mup_attn_scale_power mup_base_head_dim mup_base_hidden_size
    mup_embedding_mult mup_output_mult mup_width_mult output_projection_groups
    output_projection_lora_rank residual_stream_recompute_num_layers restore_modelopt_state
    transformations use_fused_mhc use_fused_weighted_squared_relu
    """,
    # Multi-token prediction, images, and where the model came from.
    """
    _builder_ freeze_base_model_for_mtp hf_model_text_only keep_mtp_in_bf16 mrope_section
    mtp_ce_loss_weight mtp_detach_heads mtp_hsm mtp_hybrid_override_pattern mtp_kd_logit_temperature
    mtp_kd_loss_scale mtp_kl_loss_weight mtp_layer_spec mtp_loss_early_backward
    mtp_loss_scaling_factor mtp_normalize_loss_by_main_tokens mtp_num_layers mtp_standalone
    mtp_use_repeated_layer
    """,
    # Precision, which --dtype decides.
    """
    activation_func_fp8_input_store apply_query_key_layer_scaling attention_softmax_in_fp32
    autocast_dtype bf16 cross_entropy_mxfp8_grad disable_bf16_reduced_precision_matmul
    enable_autocast first_last_layers_bf16 fp16 fp16_lm_cross_entropy fp32_residual_connection fp4
    fp4_param fp4_quantizer_factory fp4_recipe fp4_recipe_attrs fp8 fp8_amax_compute_algo
    fp8_amax_history_len fp8_dot_product_attention fp8_interval fp8_margin fp8_multi_head_attention
    fp8_output_proj fp8_param fp8_quantizer_factory fp8_recipe fp8_recipe_attrs fp8_wgrad
    inference_flashinfer_mxfp8_token_capacity inference_moe_disable_fused_quant_kernels
    inference_moe_nvfp4_recipe kitchen_attention_backend logit_dtype mamba_training_ssm_states_dtype
    mla_proj_use_quantization moe_combine_bwd_dtype moe_dispatch_fwd_dtype moe_router_dtype
    moe_router_padding_for_fp8 moe_router_padding_for_quantization num_layers_at_end_in_bf16
    num_layers_at_start_in_bf16 params_dtype pipeline_dtype quant_recipe tp_only_amax_red
    use_fused_mla_kv_rope_quant use_kitchen use_kitchen_attention
    """,
    # Training: its start, noise, losses and records.
    """
    account_for_loss_in_pipeline_split attention_dropout bias_dropout_fusion
    calculate_per_token_loss config_logger_dir cross_entropy_fusion_impl cross_entropy_loss_fusion
    defer_embedding_wgrad_compute delay_wgrad_compute distribute_saved_activations
    embedding_init_method embedding_init_method_std gradient_accumulation_fusion hidden_dropout
    inference_rng_tracker inference_sampling_seed init_method init_method_std
    init_model_with_meta_device log_max_attention_logit moe_aux_loss_coeff moe_enable_routing_replay
    moe_expert_rank_capacity_factor moe_input_jitter_eps moe_layer_recompute
    moe_pad_expert_input_to_capacity moe_per_layer_logging moe_router_aux_loss_fusion
    moe_router_bias_update_rate moe_router_skip_muon moe_token_drop_policy moe_token_dropping
    moe_z_loss_coeff output_layer_init_method overlap_dispatch_backward_with_experts_wgrad
    perform_initialization qk_clip qk_clip_alpha qk_clip_threshold recompute_granularity
    recompute_method recompute_modules recompute_num_layers test_mode tp_comm_bulk_dgrad
    tp_comm_bulk_wgrad tp_comm_overlap_rs_dgrad use_arbitrary_attention_mask use_cpu_initialization
    use_te_rng_tracker wgrad_deferral_limit
    """,
    # How the same maths is spread over ranks, stored, scheduled and fused.
    """
    account_for_embedding_in_pipeline_split activation_offload_fraction apply_rope_fusion
    attention_backend attention_cp_layout barrier_with_L1_time batch_invariant_backend
    batch_invariant_collective batch_invariant_mode batch_invariant_peer_tp_size batch_p2p_comm
    batch_p2p_sync cache_mla_latents clone_scatter_output_in_embedding context_parallel_size
    cp_comm_type cpu_offloading cpu_offloading_activations cpu_offloading_double_buffering
    cpu_offloading_num_layers cpu_offloading_retain_pinned_cpu_buffers cpu_offloading_weights
    cuda_graph_impl cuda_graph_modules cuda_graph_pair_hybrid_layers
    cuda_graph_retain_backward_graph cuda_graph_scope cuda_graph_thd_max_packed_sequences
    cuda_graph_use_single_mempool cuda_graph_warmup_steps deallocate_pipeline_outputs
    delay_offload_until_cuda_graph delta_offload_bytes_across_pp_ranks deterministic_mode
    disable_parameter_transpose_cache dynamic_context_parallel enable_cuda_graph
    ep_overlap_early_attn_memory_release expert_gtp_weight_remat_size
    expert_tensor_parallel_num_weight_shards external_cuda_graph fine_grained_activation_offloading
    fine_grained_offloading_buffer_size_gib fine_grained_offloading_max_inflight_offloads
    flash_attention_version flash_decode fused_residual_rmsnorm fused_single_qkv_rope
    gdn_conv_pad_alignment gdn_gated_output_norm_fusion gdn_kernel_backend
    gdn_pre_gated_delta_rule_fusion gtp_expert_remat_nccl_ub gtp_remat_nccl_ub
    gtp_remat_opt_in_modules gtp_weight_remat_size hetereogenous_dist_checkpoint
    hierarchical_context_parallel_sizes high_priority_a2a_comm_stream inference_cuda_graph_scope
    inference_disable_triton_nvls_kernels inference_fuse_tp_communication
    inference_grouped_gemm_backend inference_moe_router_backend inference_moe_token_dispatcher_type
    linear_cp_layout linear_cp_mode mamba_chunk_size mamba_kernel_backend masked_softmax_fusion
    max_seq_length_per_sample max_seqlen_per_dp_cp_rank memory_efficient_layer_norm
    microbatch_group_size_per_vp_stage min_dynamic_context_parallel_size min_offloaded_tensor_size
    mla_down_proj_fusion mlp_chunks_for_prefill mlp_chunks_for_training moe_deepep_num_sms
    moe_enable_deepep moe_ep_invariant_combine moe_flex_dispatcher_backend
    moe_flex_dispatcher_num_sms moe_grouped_gemm moe_hybridep_num_blocks_permute
    moe_hybridep_num_blocks_unpermute moe_hybridep_num_sms moe_hybridep_num_sms_preprocessing
    moe_hybridep_pad_uneven_dispatch_inputs moe_hybridep_routing_map_mode moe_megakernel_backend
    moe_megakernel_backend_config moe_ncclep_zero_copy moe_pad_experts_for_cuda_graph_inference
    moe_paged_stash moe_paged_stash_buffer_size_factor_cpu moe_paged_stash_buffer_size_factor_cuda
    moe_paged_stash_page_size moe_permute_fusion moe_permute_fusion_into_hybridep moe_router_fusion
    moe_shared_expert_overlap moe_single_grouped_bias moe_single_grouped_weight
    moe_token_dispatcher_type moe_training_matches_inference moe_use_grouped_tensor
    moe_virtual_expert_load_balance nccl_all_reduce_for_prefill num_layers_in_first_pipeline_stage
    num_layers_in_last_pipeline_stage num_microbatches_with_partial_activation_checkpoints
    offload_modules overlap_moe_expert_parallel_comm overlap_p2p_comm overlap_p2p_comm_warmup_flush
    pad_packed_seq_alignment parallel_output persist_layer_norm pipeline_model_parallel_comm_backend
    pipeline_model_parallel_layout rmsnorm_impl scatter_embedding_sequence_parallel
    sequence_packing_scheduler sequence_parallel symmetric_ar_type
    tensor_parallel_num_sequence_shards tensor_parallel_num_weight_shards tp_comm_atomic_ag
    tp_comm_atomic_rs tp_comm_bootstrap_backend tp_comm_overlap tp_comm_overlap_ag
    tp_comm_overlap_cfg tp_comm_overlap_disable_fc1 tp_comm_overlap_disable_qkv tp_comm_overlap_rs
    tp_comm_split_ag tp_comm_split_rs transformer_impl use_fused_mla_q_uproj
    use_grouped_gemm_for_dense_mlp use_grouped_gemm_for_shared_expert use_inference_optimized_layers
    use_mamba_mem_eff_path use_ring_exchange_p2p variable_seq_lengths
    """,
)
