// Compares blocks with scalar references that are written from the models' definitions.
#include <numeric>

#include "kernels/gather.h"
#include "model/blocks/experts.h"
#include "support/kernels.h"
#include "tiny_model.h"

namespace tare {
namespace {

constexpr int64_t kWidth = 32;
constexpr int64_t kTokens = 11;

using Vector = std::vector<double>;

// The first layer of a tiny model, with random inputs.
struct FirstLayer {
  TinyModel tiny;
  std::vector<float> inputs = normal_values(kTokens * kWidth, 7);

  Vector input(int64_t token) const {
    return {inputs.begin() + (token * kWidth), inputs.begin() + ((token + 1) * kWidth)};
  }

  Vector linear(const std::string& module, const Vector& in) const {
    const std::vector<float> weights = tiny.values("model.layers.0." + module + ".weight");
    Vector out(weights.size() / in.size());
    for (size_t row = 0; row < out.size(); ++row) {
      out[row] = std::inner_product(in.begin(), in.end(), &weights[row * in.size()], 0.0);
    }
    return out;
  }

  void add_mlp(const std::string& module, const Vector& in, double weight, std::span<double> sum) const {
    Vector hidden = linear(module + ".up_proj", in);
    const Vector gate = linear(module + ".gate_proj", in);
    for (size_t i = 0; i < hidden.size(); ++i) hidden[i] *= gate[i] / (1 + std::exp(-gate[i]));
    const Vector out = linear(module + ".down_proj", hidden);
    for (size_t i = 0; i < out.size(); ++i) sum[i] += weight * out[i];
  }

  std::vector<float> run_block(size_t branch) const {
    Weights weights(tiny, DType::kF32);
    Pass pass(weights);
    std::vector<float> out(inputs.size());
    tiny.model().layers[0][branch].block.forward(tiny.model().layer_scope(0), pass,
                                                 whole_sequence(std::vector<int32_t>(kTokens)),
                                                 {inputs.data(), kTokens, kWidth}, {out.data(), kTokens, kWidth}, {});
    return out;
  }
};

TEST(AttentionBlock, MatchesGroupedQueryAttentionWithRope) {
  constexpr int64_t kHeadSize = 8;
  const FirstLayer layer{{"llama", ""}};
  const auto rotated = [&](const std::string& module, int64_t token) {
    const Vector in = layer.linear("self_attn." + module, layer.input(token));
    Vector out(in.size());
    for (int64_t i = 0; i < std::ssize(in); ++i) {
      const double angle = token * std::pow(10000, -(i % 4) / 4.0);
      out[i] = (in[i] * std::cos(angle)) + ((i % kHeadSize < 4 ? -in[i + 4] : in[i - 4]) * std::sin(angle));
    }
    return out;
  };
  std::vector<Vector> keys;
  std::vector<Vector> values;
  Vector expected;
  for (int64_t token = 0; token < kTokens; ++token) {
    keys.push_back(rotated("k_proj", token));
    values.push_back(layer.linear("self_attn.v_proj", layer.input(token)));
    const Vector query = rotated("q_proj", token);
    Vector mixed(kWidth);
    for (int64_t channel = 0; channel < kWidth; ++channel) {
      const double* head = &query[channel / kHeadSize * kHeadSize];
      const int64_t shared = channel / kHeadSize / 2 * kHeadSize;
      double total = 0;
      for (int64_t key = 0; key <= token; ++key) {
        const double weight =
            std::exp(std::inner_product(head, head + kHeadSize, &keys[key][shared], 0.0) / std::sqrt(kHeadSize));
        mixed[channel] += weight * values[key][shared + (channel % kHeadSize)];
        total += weight;
      }
      mixed[channel] /= total;
    }
    std::ranges::copy(layer.linear("self_attn.o_proj", mixed), std::back_inserter(expected));
  }
  EXPECT_THAT(layer.run_block(0), is_close_to(expected));
}

FirstLayer layer_with_experts() {
  return {{"qwen3_next", R"("num_hidden_layers": 1, "full_attention_interval": 1, "num_experts": 5,
      "num_experts_per_tok": 2, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 24)"}};
}

TEST(ExpertsBlock, MatchesTopTwoRoutingWithAGatedSharedExpert) {
  const FirstLayer layer = layer_with_experts();
  Vector expected(kTokens * kWidth);
  for (int64_t token = 0; token < kTokens; ++token) {
    const Vector in = layer.input(token);
    const std::span<double> sum = std::span(expected).subspan(token * kWidth, kWidth);
    const Vector logits = layer.linear("mlp.gate", in);
    std::vector<int> order{0, 1, 2, 3, 4};
    std::ranges::sort(order, [&](int a, int b) { return logits[a] > logits[b]; });
    const double total = std::exp(logits[order[0]]) + std::exp(logits[order[1]]);
    for (const int expert : {order[0], order[1]}) {
      layer.add_mlp("mlp.experts." + std::to_string(expert), in, std::exp(logits[expert]) / total, sum);
    }
    layer.add_mlp("mlp.shared_expert", in, 1 / (1 + std::exp(-layer.linear("mlp.shared_expert_gate", in)[0])), sum);
  }
  EXPECT_THAT(layer.run_block(1), is_close_to(expected));
}

TEST(ExpertsBlock, RoutingInPiecesAndSmallBatchesChangeNothing) {
  const FirstLayer layer = layer_with_experts();
  const Block& block = layer.tiny.model().layers[0][1].block;
  Weights weights(layer.tiny, DType::kF32);
  Pass pass(weights);
  std::vector<float> sums(layer.inputs.size());
  const ConstMatrix in{layer.inputs.data(), kTokens, kWidth};
  const Matrix out{sums.data(), kTokens, kWidth};
  ExpertsPass experts(*block.as<Experts>(), block.scope_in(layer.tiny.model().layer_scope(0)), 2);
  for (const Range rows : cut(kTokens, 4))
    experts.route(pass, in.with_rows(rows), {}, rows.first, out.with_rows(rows), {});
  const auto gather = [&](std::span<const int64_t> tokens, Matrix rows) {
    EXPECT_LE(rows.rows, 2);
    gather_rows(in, tokens, rows);
  };
  const auto scatter_add = [&](std::span<const int64_t> tokens, ConstMatrix rows) {
    scatter_add_rows(rows, tokens, out);
  };
  for (int64_t expert = 0; expert < 5; ++expert) experts.run_expert(pass, expert, {gather, scatter_add});
  EXPECT_THAT(sums, is_close_to(layer.run_block(1)));
}

TEST(Embedding, LooksUpEachTokensRow) {
  const TinyModel tiny("llama", "");
  const std::vector<int32_t> tokens = random_windows({150})[0];
  const std::vector<float> table = tiny.values("model.embed_tokens.weight");
  Weights weights(tiny, DType::kF32);
  Pass pass(weights);
  Strided out(std::ssize(tokens), kWidth, 1);
  tiny.model().embed(pass, whole_sequence(tokens), out.view());
  EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return table[(tokens[row] * kWidth) + col]; }, 0));
}

}  // namespace
}  // namespace tare
