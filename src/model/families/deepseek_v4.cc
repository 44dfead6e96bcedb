// DeepSeek-V4: compressed attention and experts between hyper-connections, under the names that DeepSeek publishes.
#include "model/blocks/compressed_attention.h"
#include "model/blocks/hyper_connection.h"
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::deepseek_v4 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 129280, "hidden_size": 4096, "moe_intermediate_size": 2048, "num_hidden_layers": 43, "head_dim": 512,
  "num_attention_heads": 64, "q_lora_rank": 1024, "num_experts_per_tok": 6, "n_routed_experts": 256, "hc_mult": 4,
  "routed_scaling_factor": 1.5, "max_position_embeddings": 1048576, "compress_rope_theta": 160000, "hc_eps": 1e-6,
  "hc_sinkhorn_iters": 20, "swiglu_limit": 10, "sliding_window": 128, "o_groups": 8, "o_lora_rank": 1024,
  "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512, "hidden_act": "silu", "rms_norm_eps": 1e-6})";

constexpr int64_t kMaxWindow = 1 << 16;
constexpr std::string_view kSliding = "sliding_attention";
constexpr std::string_view kSparse = "compressed_sparse_attention";
constexpr std::string_view kHeavy = "heavily_compressed_attention";

// DeepSeek's configs tell the kinds apart by their usual runs.
std::string_view attention_kind(const Field& config, int64_t layer) {
  const Field kinds = config["layer_types"].or_else(config["compress_ratios"]);
  if (!kinds.present()) return layer > 2 && layer % 2 != 0 ? kSparse : kHeavy;
  const Field given = layer_entry(kinds, layer);
  for (const auto& [kind, run] : {std::pair(kSliding, 0), {kSparse, 4}, {kHeavy, 128}}) {
    if (given.json() == Json(kind) || given.json() == Json(run)) return kind;
  }
  given.fail_type("0, 4, 128 or the name of such an attention");
}

// Only the layers that compress have scaled RoPE, in which YaRN leaves the scores as they are.
Rope read_own_rope(const Field& config, int64_t size, bool compresses) {
  Field given = rope_parameters(config);
  Json parameters = JsonObject();
  if (given["main"].present() && given["compress"].present()) {
    parameters = given[compresses ? "compress" : "main"].with_defaults(JsonObject()).json();
  } else if (compresses && given.present()) {
    parameters = given.with_defaults(JsonObject{{"attention_factor", 1}}).json();
    parameters.erase("rope_theta");
  }
  parameters["partial_rotary_factor"] = 1;
  const Field base = config[compresses ? "compress_rope_theta" : "rope_theta"];
  return rope_from(config, size, Field(std::move(parameters), config.file(), "its RoPE parameters"), base)
      .with_adjacent_pairs();
}

CompressedAttention read_attention(const Field& config, std::string_view kind) {
  require_usual(config["num_key_value_heads"], {1});
  const int64_t size = dimension(config["head_dim"], kMaxHeadSize);
  const Field share = config["partial_rotary_factor"];
  const double rotated = share.present() ? positive(share) * static_cast<double>(size)
                                         : config["qk_rope_head_dim"].number_or(static_cast<double>(size) / 8);
  CompressedAttention attention{.heads = dimension(config["num_attention_heads"], kMaxDimension / size),
                                .size = size,
                                .query_rank = dimension(config["q_lora_rank"]),
                                .output_groups = dimension(config["o_groups"]),
                                .window = dimension(config["sliding_window"], kMaxWindow),
                                .norm = rms_norm(config)};
  if (attention.heads % attention.output_groups != 0) config["o_groups"].fail_type("a divisor of num_attention_heads");
  attention.output_rank = dimension(config["o_lora_rank"], kMaxDimension / attention.output_groups);
  if (kind != kSliding) {
    const Field run =
        config[kind == kSparse ? "compress_rate_csa" : "compress_rate_hca"].or_else(config["compress_rates"][kind]);
    const int64_t usual = kind == kSparse ? 4 : 128;
    attention.run = run.present() ? dimension(run, kMaxWindow) : usual;
  }
  if (kind == kSparse) {
    const int64_t index_size = dimension(config["index_head_dim"], kMaxHeadSize);
    attention.index = {dimension(config["index_n_heads"], kMaxDimension / index_size), index_size,
                       dimension(config["index_topk"], kMaxWindow)};
  }
  if (!(rotated >= 1 && rotated < static_cast<double>(size) &&
        (kind != kSparse || rotated <= static_cast<double>(attention.index.size))))
    share.or_else(config["qk_rope_head_dim"]).fail_type("a part of a head, also of the indexer's");
  attention.rotary_size = static_cast<int64_t>(rotated);
  attention.rope = read_own_rope(config, attention.rotary_size, kind != kSliding);
  return attention;
}

// In the first layers, a table gives each token its experts.
Experts read_own_experts(const Field& config, int64_t layer) {
  require_usual(config["scoring_func"], {"sqrtsoftplus"});
  require_usual(config["norm_topk_prob"], {true});
  require_usual(config["n_shared_experts"], {1});
  require_usual(config["mlp_bias"], {false});
  Experts experts = read_experts(config, config["n_routed_experts"], config["moe_intermediate_size"]);
  experts.routing.scoring = Scoring::kRootOfSoftplus;
  experts.routing.renormalize = true;
  experts.routing.scale = positive(config["routed_scaling_factor"]);
  experts.expert.limit = positive(config["swiglu_limit"]);
  experts.expert.input_modules = {"w1", "w3"};
  experts.expert.output_module = "w2";
  experts.shared = experts.expert;
  const Field kinds = config["mlp_layer_types"];
  if (kinds.present()) require_usual(layer_entry(kinds, layer), {"moe", "hash_moe"});
  if (kinds.present() ? layer_entry(kinds, layer).string() == "hash_moe"
                      : layer < config["num_hash_layers"].integer_or(3)) {
    experts.expert_table = "gate.tid2eid";
    experts.vocabulary = dimension(config["vocab_size"]);
  } else {
    experts.selection_bias = "gate.bias";
  }
  return experts;
}

Model declare(const Field& config) {
  using Place = HyperConnection::Place;
  const Norm norm = rms_norm(config);
  const auto connection = [&](const char* name, Place place) {
    return HyperConnection{dimension(config["hc_mult"], 16),
                           dimension(config["hc_sinkhorn_iters"], 1000),
                           positive(config["hc_eps"]),
                           norm.epsilon,
                           name,
                           place};
  };
  std::map<std::string_view, Block> attentions;  // Layers of one kind share their RoPE's table.
  Model model = llama_model(config, norm, [&](int64_t index) {
    const std::string_view kind = attention_kind(config, index);
    if (!attentions.contains(kind)) attentions.try_emplace(kind, "attn", read_attention(config, kind));
    return Layer{
        {.block = {"", connection("hc_attn", index == 0 ? Place::kFirst : Place::kInner)}},
        {.norm = norm.named("attn_norm"), .block = attentions.at(kind), .is_residual = false},
        {.block = {"", connection("hc_ffn", Place::kInner)}},
        {.norm = norm.named("ffn_norm"), .block = {"ffn", read_own_experts(config, index)}, .is_residual = false}};
  });
  const HyperConnection last = connection("hc_head", Place::kLast);
  model.layers.back().push_back({.block = {"", last}});
  model.side_width = last.side_width(model.width);
  model.prefix = "";
  model.embedding = "embed";
  model.head_module = "head";
  // transformers saves a mix of its own names and those.
  model.renames = {{"model.layers.", "layers."},
                   {"model.embed_tokens.", "embed."},
                   {"model.norm.", "norm."},
                   {"model.hc_head.hc_", "hc_head_"},
                   {".attn.norm.", ".attn.kv_norm."}};
  return model;
}

Family family() { return {.name = "deepseek_v4", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::deepseek_v4
