// Every kind of block must give the same logits however a sequence is cut up, batched, forked or rolled back.
#include <thread>

#include "tiny_model.h"

namespace tare {
namespace {

constexpr int64_t kLength = 20;

struct Architecture {
  std::string family;
  std::string changes;
};

void PrintTo(const Architecture& architecture, std::ostream* out) { *out << architecture.family; }

const std::string kLatent = R"("moe_intermediate_size": 16, "n_routed_experts": 8, "n_group": 2, "topk_group": 1,
    "num_experts_per_tok": 2, "first_k_dense_replace": 1, "kv_lora_rank": 12, "q_lora_rank": 16, "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 6, "v_head_dim": 10, "index_topk": 6, "index_head_dim": 8, "index_n_heads": 16)";

const std::vector<Architecture> kArchitectures{
    {"llama", ""},
    {"gpt2", ""},
    {"mixtral", R"("sliding_window": 5)"},
    {"gpt_oss", R"("num_local_experts": 6, "sliding_window": 5)"},
    {"llama4_text", R"("intermediate_size_mlp": 48, "num_local_experts": 4, "no_rope_layers": [1, 0],
        "attention_chunk_size": 8, "floor_scale": 4)"},
    {"gemma4_text", R"("num_hidden_layers": 3, "global_head_dim": 16, "num_kv_shared_layers": 1, "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention", "full_attention"], "hidden_size_per_layer_input": 4,
        "vocab_size_per_layer_input": 64, "enable_moe_block": true, "num_experts": 4, "top_k_experts": 2,
        "moe_intermediate_size": 16)"},
    {"deepseek_v3", kLatent},
    {"glm_moe_dsa", kLatent + R"(, "index_topk_pattern": "FS")"},
    {"nemotron_h", R"("hybrid_override_pattern": "ME*", "mamba_num_heads": 4, "mamba_head_dim": 6, "n_groups": 2,
        "ssm_state_size": 5, "moe_intermediate_size": 16, "moe_shared_expert_intermediate_size": 16,
        "moe_latent_size": 8)"},
    {"qwen3_next", R"("full_attention_interval": 2, "linear_key_head_dim": 6, "linear_value_head_dim": 5,
        "linear_num_key_heads": 2, "linear_num_value_heads": 4, "num_experts": 4, "num_experts_per_tok": 2,
        "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16)"},
    {"lfm2", R"("full_attn_idxs": [1], "block_multiple_of": 8)"},
    {"falcon_h1", R"("mamba_d_ssm": 24, "mamba_n_heads": 4, "mamba_d_state": 5, "attention_in_multiplier": 0.5)"},
    {"kimi_linear", kLatent + R"(, "layer_types": ["linear_attention", "full_attention"], "linear_head_dim": 6,
        "linear_num_heads": 3)"},
    {"deepseek_v4", kLatent + R"(, "num_hidden_layers": 3, "compress_ratios": [4, 128, 0], "compress_rate_hca": 7,
        "num_key_value_heads": 1, "head_dim": 8, "o_groups": 2, "o_lora_rank": 6, "sliding_window": 5, "hc_mult": 3,
        "index_topk": 3, "num_hash_layers": 0)"},
};

class Forward : public testing::TestWithParam<Architecture> {
 protected:
  std::span<const float> expected_at(Range positions) const {
    const int64_t vocabulary = tiny_.model().vocabulary;
    return std::span(expected_).subspan(positions.first * vocabulary, positions.count * vocabulary);
  }

  std::vector<float> continue_with(SequenceState& state, const std::vector<int32_t>& tokens) {
    Batch batch = whole_sequence(tokens);
    batch.states = {&state};
    return tiny_.logits(batch, pass_);
  }

  std::vector<int32_t> tokens_at(Range positions) const {
    return {tokens_.begin() + positions.first, tokens_.begin() + positions.end()};
  }

  TinyModel tiny_{GetParam().family, GetParam().changes};
  Weights weights_{tiny_, DType::kF32};
  Pass pass_{weights_};
  std::vector<int32_t> tokens_ = random_windows({kLength})[0];
  std::vector<float> expected_ = tiny_.logits(whole_sequence(tokens_), pass_);
};

TEST_P(Forward, TokenByTokenEqualsTheWholeSequence) {
  ASSERT_GT(std::ranges::max(expected_), 1);
  SequenceState state(kLength);
  for (const Range position : cut(kLength, 1)) {
    state.settle(position.end());
    ASSERT_THAT(continue_with(state, tokens_at(position)), is_close_to(expected_at(position))) << position.first;
  }
}

TEST_P(Forward, RolledBackTokensAndForksLeaveNoTrace) {
  SequenceState state(kLength);
  for (const Range positions : cut(kLength - 2, 6)) {
    SequenceState fork(state);
    continue_with(fork, {7});
    std::vector<int32_t> tokens = tokens_at(positions);
    tokens.insert(tokens.end(), {5, 9});
    state.settle(positions.first + 1);
    std::vector<float> logits = continue_with(state, tokens);
    state.roll_back(positions.end());
    logits.resize(expected_at(positions).size());
    ASSERT_THAT(logits, is_close_to(expected_at(positions))) << positions.first;
  }
}

TEST_P(Forward, SequencesInABatchDoNotSeeEachOther) {
  Batch batch{{3, 1, 4}, {{0, 3}, {3, kLength}}};
  batch.tokens.insert(batch.tokens.end(), tokens_.begin(), tokens_.end());
  std::vector<float> logits = tiny_.logits(batch, pass_);
  logits.erase(logits.begin(), logits.end() - std::ssize(expected_));
  EXPECT_THAT(logits, is_close_to(expected_));
}

INSTANTIATE_TEST_SUITE_P(Families, Forward, testing::ValuesIn(kArchitectures), testing::PrintToStringParamName());

// Dynamic RoPE has other frequencies for each length, so passes that shared a table would overwrite each other's.
TEST(Passes, RunOneModelOnSeveralThreads) {
  const TinyModel tiny("llama", R"("max_position_embeddings": 4, "rope_scaling": {"type": "dynamic", "factor": 4})");
  const TokenWindows windows = random_windows({9, 30});
  const auto run = [&](const std::vector<int32_t>& tokens) {
    Weights weights(tiny, DType::kF32);
    Pass pass(weights);
    return tiny.logits(whole_sequence(tokens), pass);
  };
  std::vector<std::jthread> threads;
  for (const std::vector<int32_t>& window : windows) {
    threads.emplace_back([&, expected = run(window)] {
      for (int repeat = 0; repeat < 5; ++repeat) EXPECT_THAT(run(window), is_close_to(expected));
    });
  }
}

}  // namespace
}  // namespace tare
