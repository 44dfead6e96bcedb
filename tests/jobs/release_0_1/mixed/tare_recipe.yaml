recipe_version: 1
quant_algo: MIXED_PRECISION
rules:
  - quant_algo: FP8
    match:
      - "model.layers.0.self_attn.q_proj"
      - "model.layers.0.self_attn.k_proj"
      - "model.layers.0.self_attn.v_proj"
      - "model.layers.0.self_attn.o_proj"
      - "model.layers.0.mlp.gate_proj"
      - "model.layers.0.mlp.up_proj"
  - quant_algo: NVFP4
    match:
      - "model.layers.0.mlp.down_proj"
      - "model.layers.1.self_attn.q_proj"
      - "model.layers.1.self_attn.k_proj"
      - "model.layers.1.self_attn.v_proj"
      - "model.layers.1.self_attn.o_proj"
      - "model.layers.1.mlp.gate_proj"
      - "model.layers.1.mlp.up_proj"
      - "model.layers.1.mlp.down_proj"
layout: modelopt
