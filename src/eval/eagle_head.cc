// An EAGLE-3 head (Li et al. 2025, arXiv:2503.01840), as its authors and the speculators library save it. It has
// Llama's layers, of which the first attends over a token's embedding beside the hidden state.
#include <fmt/format.h>

#include <algorithm>

#include "base/lists.h"
#include "eval/draft_head.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "model/families/common/llama.h"

namespace tare {
namespace {

constexpr const char* kForThisModel = "give an EAGLE-3 head that was trained for this model";

Field layer_settings(const Field& config) {
  return config["transformer_layer_config"].or_else(config).with_defaults(JsonObject{
      {"hidden_act", "silu"}, {"rms_norm_eps", 1e-6}, {"max_position_embeddings", 2048}, {"num_hidden_layers", 1}});
}

std::vector<int64_t> read_taps(const Field& config, int64_t layers) {
  constexpr std::string_view kKey = "eagle_aux_hidden_state_layer_ids";
  const Field listed = config[kKey].or_else(config["eagle_config"][kKey]);
  std::vector<int64_t> taps{2, layers / 2, layers - 3};
  if (listed.present()) taps = mapped(listed.items(), &Field::integer);
  std::ranges::sort(taps);
  if (taps.empty() || taps.front() < 0 || taps.back() >= layers || std::ranges::adjacent_find(taps) != taps.end()) {
    listed.fail(fmt::format("the head must read distinct layers among the model's {}", layers), kForThisModel);
  }
  return taps;
}

// d2t holds each token's distance from its index.
std::vector<int32_t> read_tokens(const WeightSource& source, int64_t count, int64_t main_vocabulary) {
  std::vector<int64_t> offsets(count);
  const TensorInfo* tensor = source.find("d2t");
  const auto refuse = [&](const std::string& cause) {
    throw Error({.file = source.folder(), .place = "d2t", .cause = cause, .remedy = kForThisModel});
  };
  if (tensor != nullptr) {
    if (tensor->dtype != DType::kI64 || tensor->shape != Shape{count})
      refuse(fmt::format("it should be I64 [{}]", count));
    source.read_bytes("d2t", 0, std::as_writable_bytes(std::span(offsets)));
  } else if (count != main_vocabulary) {
    refuse(fmt::format("it is missing, but the head has {} tokens and the model {}", count, main_vocabulary));
  }
  std::vector<int32_t> tokens(count);
  for (int64_t index = 0; index < count; ++index) {
    if (offsets[index] < -index || offsets[index] >= main_vocabulary - index)
      refuse("it leads outside the model's vocabulary");
    tokens[index] = static_cast<int32_t>(index + offsets[index]);
  }
  return tokens;
}

class EagleHead final : public DraftHead {
 public:
  EagleHead(Decoder& main, const Field& config, const WeightSource& source, int64_t window, DType compute,
            int64_t& room)
      : main_(main),
        source_(source),
        root_{"", dimension(layer_settings(config)["hidden_size"])},
        norm_(rms_norm(layer_settings(config))),
        norms_residual_(config["norm_before_residual"].boolean_or(config["speculators_model_type"].present())),
        cache_(source, compute, room) {
    const Field settings = layer_settings(config);
    const Model& model = main.model();
    require_usual(config["speculators_model_type"], {"eagle3"});
    require_usual(config["eagle_config"]["use_aux_hidden_state"], {true});
    for (const char* variant : {"norm_before_fc", "fc_norm", "norm_output"}) {
      require_usual(config[variant].or_else(config["eagle_config"][variant]), {false});
    }
    taps_ = read_taps(config, std::ssize(model.layers));
    join_ = {Role::kEmbedding, {root_.linear("fc", root_.width, std::ssize(taps_) * model.width)}};
    tokens_ =
        read_tokens(source, dimension(config["draft_vocab_size"].or_else(settings["vocab_size"])), model.vocabulary);
    embedding_ = root_.linear("embed_tokens", model.vocabulary, root_.width);
    head_ = root_.linear("lm_head", std::ssize(tokens_), root_.width);

    attention_ = llama_attention(settings);
    attention_.window = window;
    const Layer layer = llama_layer(norm_, {"self_attn", attention_}, {"mlp", llama_mlp(settings)});
    layers_ =
        make_layers(settings["num_hidden_layers"], [&](int64_t index) { return index > 0 ? layer : Layer{layer[1]}; });
    attention_.input_width = 2 * root_.width;
    check_tensors();
  }

  std::vector<int64_t> taps() const override { return taps_; }
  int64_t width() const override { return root_.width; }
  int64_t vocabulary() const override { return std::ssize(tokens_); }
  int32_t token_of(int32_t index) const override { return tokens_[index]; }

  void read(ConstMatrix features, Matrix states) override {
    with_ends([&](Pass& pass) { pass.project(join_, features, {states}); });
  }

  void step(const Batch& batch, Matrix states) override {
    with_ends([&](Pass& pass) {
      const Scope scope = layer_scope(0);
      Pass::Scratch scratch(pass);
      const Matrix both = scratch.matrix(states.rows, 2 * width());
      const Matrix embedded = both.with_cols({0, width()});
      const Matrix normed = both.with_cols({width(), width()});
      if (has(embedding_)) {
        cache_.look_up(embedding_, batch.tokens, embedded);
      } else {
        main_.look_up(batch.tokens, embedded);
      }
      norm_.named("input_layernorm").apply(scope, width(), pass, embedded);
      norm_.named("hidden_norm").apply(scope, width(), pass, states, normed);
      if (norms_residual_) copy_into(normed, states);
      const Matrix mixed = scratch.matrix(states.rows, width());
      attention_.forward(scope / "self_attn", pass, batch, both, mixed);
      add_into(mixed, states);
    });
    for (size_t index = 0; index < layers_.size(); ++index)
      run_layer(layers_[index], layer_scope(index), cache_, batch, states);
    advance_states(batch);
  }

  void logits(ConstMatrix states, Matrix out) override {
    const Matrix normed = normed_.device_matrix(states.rows, width());
    with_ends([&](Pass& pass) { norm_.named("norm").apply(root_, width(), pass, states, normed); });
    if (has(head_)) {
      cache_.multiply_head(head_, normed, out);
    } else {
      main_.multiply_head(normed, out);
    }
  }

 private:
  bool has(const MatrixSpec& matrix) const { return source_.find(matrix.weight_name()) != nullptr; }

  Scope layer_scope(size_t index) const {
    const bool lone = index == 0 && source_.find("midlayer.hidden_norm.weight") != nullptr;
    return root_ / (lone ? "midlayer" : fmt::format("layers.{}", index));
  }

  void declare_ends(Inventory& parts) const {
    parts.add(join_);
    for (const char* name : {"input_layernorm", "hidden_norm"})
      norm_.named(name).declare(layer_scope(0), root_.width, parts);
    attention_.declare(layer_scope(0) / "self_attn", parts);
    norm_.named("norm").declare(root_, root_.width, parts);
  }
  void with_ends(const std::function<void(Pass&)>& work) {
    cache_.use("", [&](Inventory& parts) { declare_ends(parts); }, work);
  }

  void check_tensors() const {
    Inventory parts;
    declare_ends(parts);
    for (size_t index = 0; index < layers_.size(); ++index) {
      for (const Branch& branch : layers_[index]) branch.declare(layer_scope(index), parts);
    }
    for (const MatrixSpec& table : {embedding_, head_}) {
      const bool can_borrow = table.cols == main_.model().embedding_width && table.rows == main_.model().vocabulary;
      if (has(table) || !can_borrow) parts.add(table);
    }
    parts.check_in(source_, [](Problem problem) {
      problem.remedy = kForThisModel;
      throw Error(problem);
    });
  }

  Decoder& main_;
  const WeightSource& source_;
  Scope root_;
  Norm norm_;
  bool norms_residual_;
  std::vector<int64_t> taps_;
  Site join_{};
  std::vector<int32_t> tokens_;
  MatrixSpec embedding_;
  MatrixSpec head_;
  Attention attention_;        // This is the first layer's attention.
  std::vector<Layer> layers_;  // The first of these has only its MLP.
  WeightCache cache_;
  Buffer normed_;
};

}  // namespace

std::unique_ptr<DraftHead> open_eagle_head(Decoder& main, const Field& config, const WeightSource& source,
                                           int64_t window, DType compute, int64_t& room) {
  return std::make_unique<EagleHead>(main, config, source, window, compute, room);
}

}  // namespace tare
