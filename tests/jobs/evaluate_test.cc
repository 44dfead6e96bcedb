#include <limits>

#include "job_test.h"
#include "pipeline/run/layer_loop.h"

namespace tare {
namespace {

using testing::HasSubstr;
using Evaluate = JobTest;

// Computes one row per position from the final states and the stored head, in double precision.
std::vector<std::vector<double>> log_probabilities(const Path& folder, const std::vector<int32_t>& window) {
  const Checkpoint checkpoint = open_checkpoint(folder);
  const std::vector<Batch> batches = make_batches({window});
  StoreLimits limits{.memory = kGiB};
  LayerLoop loop(checkpoint, batches, DType::kF32, limits);
  loop.run({}, nullptr, "");
  loop.finish();
  Buffer spilled;
  const ConstMatrix states = loop.final_states(0, spilled);
  const std::vector<float> head = TinyCheckpoint::read(folder).tensors.at("lm_head.weight").values();
  std::vector<std::vector<double>> rows(window.size(), std::vector<double>(checkpoint.model.vocabulary));
  for (int64_t position = 0; position < states.rows; ++position) {
    const float* weight = head.data();
    double partition = 0;
    for (double& logit : rows[position]) {
      for (int64_t i = 0; i < states.cols; ++i) logit += double{states.row(position)[i]} * *weight++;
      partition += std::exp(logit);
    }
    for (double& logit : rows[position]) logit -= std::log(partition);
  }
  return rows;
}

TEST_F(Evaluate, AgreesWithADirectComputation) {
  // The vocabulary is larger than one tile, and one window is longer than kTokensAtOnce.
  TinyCheckpoint::random(tiny_config("llama", R"("vocab_size": 2100, "max_position_embeddings": 600)")).write(source_);
  TokenWindows windows = random_windows({7, 2, 515, 20}, 2100);
  windows[0][3] = 2099;
  write_windows(data_, windows);
  quantized();
  double loss = 0;
  double source_loss = 0;
  double kl = 0;
  double agreeing = 0;
  double positions = 0;
  const auto top = [](const std::vector<double>& row) { return std::ranges::max_element(row) - row.begin(); };
  for (const auto& window : windows) {
    const auto model = log_probabilities(out_, window);
    const auto source = log_probabilities(source_, window);
    for (size_t at = 0; at + 1 < window.size(); ++at, ++positions) {
      loss -= model[at][window[at + 1]];
      source_loss -= source[at][window[at + 1]];
      for (size_t i = 0; i < model[at].size(); ++i) kl += std::exp(source[at][i]) * (source[at][i] - model[at][i]);
      agreeing += top(model[at]) == top(source[at]) ? 1 : 0;
    }
  }
  EvaluateOptions options = evaluation(out_, source_);
  options.length = 600;
  const Field report = json_of(evaluate(options));
  EXPECT_NEAR(report["score"].number(), kl / positions, 1e-5);
  EXPECT_NEAR(std::log(report["perplexity"].number()), loss / positions, 1e-5);
  EXPECT_NEAR(std::log(report["source_perplexity"].number()), source_loss / positions, 1e-5);
  EXPECT_NEAR(report["top1_agreement"].number(), agreeing / positions, 1e-9);
  EXPECT_EQ(report["samples"].integer(), 4);
}

TEST_F(Evaluate, AModelAgainstItselfGivesZero) {
  quantized();
  EXPECT_EQ(score(source_, source_), 0);
  EXPECT_EQ(score(out_, out_), 0);
}

TEST_F(Evaluate, TheErrorIsThatOfTheMeanOverWindows) {
  const TokenWindows windows = random_windows({16, 16});
  std::vector<double> losses;
  for (const auto& window : windows) {
    write_windows(data_, {window});
    const Field report = json_of(evaluate(evaluation(source_)));
    EXPECT_FALSE(report["stderr"].present());
    losses.push_back(std::log(report["score"].number()));
  }
  write_windows(data_, windows);
  const Field report = json_of(evaluate(evaluation(source_)));
  EXPECT_NEAR(report["stderr"].number() / report["score"].number(), std::abs(losses[0] - losses[1]) / 2, 1e-5);
}

TEST_F(Evaluate, RefusesASourceWithAnotherVocabulary) {
  TinyCheckpoint::random(tiny_config("llama", R"("vocab_size": 97)")).write(out_);
  EXPECT_THAT(error_of([&] { score(out_, source_); }), HasSubstr("96 tokens, but the model's has 97"));
}

TEST_F(Evaluate, NoWindowOutrunsEitherModelsLearnedPositions) {
  TinyCheckpoint::random(tiny_config("gpt2", R"("max_position_embeddings": 70)")).write(out_);
  write_windows(data_, random_windows({80}));
  for (EvaluateOptions options : {evaluation(out_), evaluation(out_, source_), evaluation(source_, out_)}) {
    options.length = 80;
    EXPECT_THAT(error_of([&] { evaluate(options); }), HasSubstr("give at most 70"));
  }
}

TEST_F(Evaluate, NamesABadScale) {
  const TinyCheckpoint good = quantized();
  const auto expect_refused = [&](const std::string& name, const std::function<void(TinyCheckpoint&)>& damage) {
    TinyCheckpoint bad = good;
    damage(bad);
    bad.write(out_);
    EXPECT_THAT(error_of([&] { score(out_); }), HasSubstr(name + ": "));
  };
  const std::string module = "model.layers.1.self_attn.k_proj.";
  for (const std::string& name : {module + "input_scale", module + "weight_scale_2", module + "k_scale"}) {
    for (const float value :
         {0.0F, -1.0F, std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
      expect_refused(name, [&](TinyCheckpoint& bad) { bad.tensors.at(name).set_last(value); });
    }
    expect_refused(name, [&](TinyCheckpoint& bad) { bad.tensors.erase(name); });
    expect_refused(name, [&](TinyCheckpoint& bad) { bad.tensors[name] = TinyTensor::of({1, 1}, {2}); });
  }
  const std::string blocks = module + "weight_scale";
  for (const std::byte code : {std::byte{0x7F}, std::byte{0xFF}, std::byte{0xB8}}) {
    expect_refused(blocks, [&](TinyCheckpoint& bad) { bad.tensors.at(blocks).bytes.back() = code; });
  }
  expect_refused(blocks, [&](TinyCheckpoint& bad) { std::ranges::reverse(bad.tensors.at(blocks).shape); });
}

TEST_F(Evaluate, RefusesConfigFilesThatDisagree) {
  quantized();
  write_file(out_ / "hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})");
  EXPECT_THAT(error_of([&] { score(out_); }), HasSubstr("names other formats"));
}

}  // namespace
}  // namespace tare
