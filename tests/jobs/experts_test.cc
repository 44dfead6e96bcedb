#include <numeric>
#include <thread>

#include "base/threads.h"
#include "job_test.h"
#include "layouts/checkpoint.h"
#include "pipeline/run/layer_loop.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;

constexpr std::string_view kMixture = R"("num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16,
    "intermediate_size_mlp": 64, "n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1,
    "q_lora_rank": 16, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8,)";
const std::string kLayer = "model.layers.1.";

class Mixture : public JobTest {
 protected:
  void use(std::string_view family, std::string_view changes = "") {
    model_ = TinyCheckpoint::random(tiny_config(family, fmt::format("{} {}", kMixture, changes)));
    model_.write(source_);
  }

  std::vector<std::string> excluded() const {
    std::vector<std::string> names;
    for (const Field& name : json_of(report_)["quantization"]["exclude_modules"].items()) {
      names.push_back(name.string());
    }
    return names;
  }
};

TEST_F(Mixture, StreamingExpertsEqualsRunningThemTogether) {
  for (const char* family : {"mixtral", "deepseek_v3", "llama4_text", "gpt_oss"}) {
    use(family);
    const Checkpoint checkpoint = open_checkpoint(source_);
    const Model& model = checkpoint.model;
    const std::vector<Batch> batches = make_batches(random_windows({700, 30, 500}));
    StoreLimits limits{.memory = 100'000, .spill_folder = scratch_.folder()};
    LayerLoop loop(checkpoint, batches, DType::kF32, limits);
    ASSERT_GT(loop.spilled_bytes(), 0);
    loop.run({}, nullptr, "");

    Weights weights(*checkpoint.weights, DType::kF32);
    Pass pass(weights);
    Buffer buffer;
    for (size_t index = 0; index < batches.size(); ++index) {
      const Matrix stream = buffer.matrix(batches[index].size(), model.width);
      model.embed(pass, batches[index], stream);
      for (const Step& step : steps_of(model)) step.branch->forward(step.scope, pass, batches[index], stream);
      const auto size = static_cast<size_t>(stream.rows * stream.cols);
      Buffer spilled;
      EXPECT_THAT(std::span(loop.final_states(index, spilled).data, size),
                  testing::Pointwise(testing::FloatNear(1e-4F), std::vector(stream.data, stream.data + size)))
          << family;
    }
  }
}

TEST_F(Mixture, WavesOfBatchesAndExpertsChangeNoByte) {
  options_.calib = write_windows(scratch_ / "long.jsonl", random_windows(std::vector<int64_t>(45, 60)));
  options_.calib_samples = 45;
  options_.common.compute = "";
  options_.common.progress = [caller = std::this_thread::get_id()](const ProgressUpdate& /*update*/) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
  };
  for (const auto& [family, transforms] : {std::pair{"deepseek_v3", true}, {"gpt_oss", false}}) {
    use(family);
    options_.transforms = transforms;
    options_.common.threads = 1;
    const TinyCheckpoint alone = quantized();
    const std::string errors = dump_json(json_of(report_)["weight_errors"].json());
    for (const int threads : {2, 16}) {
      options_.common.threads = threads;
      EXPECT_TRUE(quantized().tensors == alone.tensors) << family;
      EXPECT_EQ(dump_json(json_of(report_)["weight_errors"].json()), errors);
    }
  }
}

TEST_F(Mixture, ManyCoresDoNotRaiseTheMemoryThatAJobNeeds) {
  use("mixtral");
  options_.common.max_memory = "180M";
  const TinyCheckpoint alone = quantized();
  EXPECT_EQ(json_of(report_)["compute"].string(), "f32");
  remove_path(out_);
  options_.common.threads = 128;
  EXPECT_THAT(refusal(), HasSubstr("fewer --threads"));
  const ThreadLimit cores(128);
  options_.common.threads = 0;
  EXPECT_TRUE(quantized().tensors == alone.tensors);
  EXPECT_EQ(thread_count(), 128);
}

TEST_F(Mixture, SpillingChangesNoByte) {
  use("deepseek_v3", R"("max_position_embeddings": 512)");
  options_.calib = write_windows(scratch_ / "long.jsonl", random_windows(std::vector<int64_t>(24, 512)));
  options_.calib_samples = 24;
  const TinyCheckpoint in_memory = quantized();
  options_.dry_run = true;
  const int64_t activations = int64_t{2} * 24 * 512 * 32 * 4;
  const Field roomy = json_of(quantize(options_));
  options_.common.max_memory = std::to_string(roomy["peak_memory"].integer() - (activations * 3 / 4));
  EXPECT_EQ(json_of(quantize(options_))["peak_disk"].integer() - roomy["peak_disk"].integer(), activations * 3 / 4);
  options_.dry_run = false;
  EXPECT_TRUE(quantized().tensors == in_memory.tensors);
}

TEST_F(Mixture, AnExpertThatNoTokenReachedGetsEveryScale) {
  use("deepseek_v3", R"("n_group": 1)");
  model_.tensors.at(kLayer + "mlp.gate.e_score_correction_bias").set_last(-100);
  model_.write(source_);
  const TinyCheckpoint out = quantized();
  std::vector<int64_t> tokens;
  for (const Field& count : json_of(report_)["expert_tokens"][kLayer + "mlp.experts"].items()) {
    tokens.push_back(count.integer());
  }
  ASSERT_EQ(tokens.size(), 4);
  EXPECT_EQ(tokens[3], 0);
  EXPECT_EQ(std::reduce(tokens.begin(), tokens.end()), 2 * (16 + 9 + 16));
  EXPECT_THAT(report_.warnings, Contains(HasSubstr(kLayer + "mlp.experts.3")));
  const auto scalar = [&](int expert, std::string_view leaf) {
    return out.scalar(fmt::format("{}mlp.experts.{}.{}", kLayer, expert, leaf));
  };
  for (const char* scale : {"gate_proj.input_scale", "up_proj.input_scale", "down_proj.input_scale"}) {
    EXPECT_EQ(scalar(3, scale), scalar(0, scale));
    EXPECT_LT(scalar(3, scale), 0.1);
  }
  EXPECT_EQ(scalar(3, "gate_proj.weight_scale_2"), scalar(3, "up_proj.weight_scale_2"));
  EXPECT_NE(scalar(3, "gate_proj.weight_scale_2"), scalar(0, "gate_proj.weight_scale_2"));
}

TEST_F(Mixture, ScopesNarrowTheJob) {
  use("deepseek_v3");
  quantized();
  EXPECT_THAT(excluded(), ElementsAre("lm_head", "model.layers.0.self_attn.kv_b_proj", kLayer + "mlp.gate",
                                      kLayer + "self_attn.kv_b_proj"));
  options_.scope = "mlp";
  quantized();
  EXPECT_THAT(excluded(),
              ElementsAre("lm_head", "model.layers.0.self_attn*", kLayer + "mlp.gate", kLayer + "self_attn*"));
  options_.scope = "EXPERTS";
  for (const auto& [name, tensor] : quantized().tensors) {
    EXPECT_EQ(tensor.dtype == DType::kU8, name.find(".experts.") != std::string::npos && name.ends_with(".weight"))
        << name;
  }
  EXPECT_THAT(excluded(),
              IsSupersetOf({kLayer + "mlp.shared_experts.up_proj", std::string("model.layers.0.mlp.down_proj")}));
  use("llama");
  options_.overwrite = true;
  EXPECT_THAT(refusal(), HasSubstr("--scope"));
}

TEST_F(Mixture, ALayersExpertsAreExcludedTogether) {
  use("mixtral");
  options_.exclude = {"layers.1.block_sparse_moe.experts.2.w2"};
  const TinyCheckpoint out = quantized();
  EXPECT_EQ(out.tensors.at(kLayer + "block_sparse_moe.experts.0.w1.weight").dtype, DType::kBf16);
  EXPECT_EQ(out.tensors.at("model.layers.0.block_sparse_moe.experts.2.w2.weight").dtype, DType::kU8);
  EXPECT_THAT(excluded(), Contains(kLayer + "block_sparse_moe.experts*"));
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("also excluded")));
}

TEST_F(Mixture, ALatentProjectionOfOneLayerIsNotNamedForAll) {
  use("deepseek_v3");
  options_.exclude = {"layers.1.self_attn.q_a_proj"};
  quantized();
  EXPECT_THAT(excluded(), IsSupersetOf({kLayer + "self_attn.q_a_proj*", kLayer + "self_attn.kv_a_proj_with_mqa*",
                                        kLayer + "self_attn.fused_qkv_a_proj*"}));
  EXPECT_THAT(excluded(), Not(Contains(testing::EndsWith("_a_proj"))));
}

TEST_F(Mixture, AnMtpLayerIsCopiedOrItsAbsenceIsTold) {
  use("deepseek_v3", R"("num_nextn_predict_layers": 1)");
  quantized();
  EXPECT_THAT(report_.warnings, Contains(AllOf(HasSubstr("MTP"), HasSubstr("model.layers.2"))));
  EXPECT_THAT(excluded(), Not(Contains("model.layers.2*")));
  EXPECT_GT(score(out_, source_), 0);

  const std::string draft = "model.layers.2.eh_proj.weight";
  model_.tensors[draft] = model_.tensors.at("lm_head.weight");
  model_.write(source_);
  options_.method = "mse";
  TinyCheckpoint out = quantized();
  EXPECT_THAT(report_.warnings, testing::IsEmpty());
  EXPECT_TRUE(out.tensors.at(draft) == model_.tensors.at(draft));
  EXPECT_THAT(excluded(), AllOf(Contains("model.layers.2*"), Contains("model.decoder*")));
  out.tensors.erase(draft);
  out.write(out_);
  EXPECT_THAT(error_of([&] { score(out_); }), AllOf(HasSubstr("model.layers.2"), HasSubstr("missing")));
}

TEST_F(Mixture, RefusesStacksOfTwoOrientations) {
  use("llama4_text");
  Shape& shape = model_.tensors.at(kLayer + "feed_forward.experts.down_proj").shape;
  std::swap(shape[1], shape[2]);
  model_.write(source_);
  EXPECT_THAT(refusal(), AllOf(HasSubstr(kLayer + "feed_forward.experts"), HasSubstr("orientation")));
}

TEST_F(Mixture, RefusesFp8WithoutUsableScales) {
  use("mixtral", R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [16, 16]})");
  const std::string weight = kLayer + "self_attn.q_proj.weight";
  model_.tensors[weight] = {DType::kF8E4M3, {32, 32}, std::vector(size_t{32} * 32, std::byte{0x38})};
  model_.write(source_);
  EXPECT_THAT(refusal(), AllOf(HasSubstr(weight + "_scale_inv"), HasSubstr("missing")));
  model_.tensors[weight + "_scale_inv"] = TinyTensor::of({1, 1}, {1, 2});
  model_.write(source_);
  EXPECT_THAT(refusal(), HasSubstr("[2, 2]"));
  model_.tensors[weight + "_scale_inv"] = TinyTensor::of({1, 1, 1, NAN}, {2, 2});
  model_.write(source_);
  EXPECT_THAT(refusal(), AllOf(HasSubstr(weight + "_scale_inv"), HasSubstr("NaN")));
}

TEST_F(Mixture, AnUnknownArchitectureGivesWhatItsFamilyWould) {
  options_.calib = "none";
  options_.kv_cache = "";
  options_.layout = "modelopt";  // A named layout keeps no layer as floats for an engine's sake.
  for (const char* family : {"llama", "mixtral", "qwen3_moe", "deepseek_v3", "llama4_text", "gpt_oss"}) {
    use(family);
    options_.scope = "all";
    const TinyCheckpoint known = quantized();
    const std::vector<std::string> known_exclusions = excluded();
    model_.config["model_type"] = "novel";
    model_.write(source_);
    EXPECT_TRUE(quantized().tensors == known.tensors) << family;
    EXPECT_EQ(excluded(), known_exclusions) << family;
    EXPECT_THAT(report_.warnings, Contains(AllOf(HasSubstr("novel"), HasSubstr("inferred"))));
  }
}

TEST_F(Mixture, AnUnknownMixtureDefaultsToItsExperts) {
  use("mixtral");
  model_.config["model_type"] = "novel";
  const TinyTensor matrix = model_.tensors.at(kLayer + "self_attn.o_proj.weight");
  for (const char* name : {"visual.blocks.0.attn.qkv.weight", "model.layers.2.mlp.up_proj.weight",
                           "model.layers.1.self_attn.wo_a.weight"}) {
    model_.tensors[name] = matrix;
  }
  model_.write(source_);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("novel"), HasSubstr("--algo W4A16_NVFP4")));

  options_.calib = "none";
  for (const auto& [name, tensor] : quantized().tensors) {
    EXPECT_EQ(tensor.dtype == DType::kU8, name.find(".experts.") != std::string::npos && name.ends_with(".weight"))
        << name;
  }
  EXPECT_THAT(excluded(), IsSupersetOf({"visual*", "model.layers.2*", "model.layers.1.self_attn.wo_a"}));
  EXPECT_THAT(report_.warnings, Contains(AllOf(HasSubstr("w1+w3"), HasSubstr("k_proj+q_proj+v_proj"))));

  options_.scope = "all";
  options_.overwrite = true;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("self_attn.wo_a.weight"), HasSubstr("--exclude wo_a")));
  options_.exclude = {"wo_a"};
  EXPECT_EQ(quantized().tensors.at(kLayer + "self_attn.o_proj.weight").dtype, DType::kU8);

  model_.tensors[kLayer + "block_sparse_moe.experts.w4"] = {DType::kBf16, {2, 16, 32}, matrix.bytes};
  model_.write(source_);
  EXPECT_THAT(refusal(), HasSubstr("experts.w4"));
}

}  // namespace
}  // namespace tare
