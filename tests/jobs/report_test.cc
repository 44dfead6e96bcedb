#include "job_test.h"
#include "jobs/options/command_line.h"
#include "pipeline/options/resources.h"
#include "pipeline/output/output.h"
#include "report/pages.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Reports : public JobTest {
 protected:
  std::string written(const char* name) const { return read_file(out_ / name, kGiB); }

  // A real report, with other values for some keys.
  Field report_with(const JsonObject& changes) {
    if (report_.json.empty()) quantized();
    Json json = json_of(report_).json();
    for (const auto& [key, value] : changes) json[key] = value;
    return {json, "report"};
  }
};

TEST_F(Reports, TheFormatsSizesAreThoseOfTheTensors) {
  options_.recipe = scratch_.write("recipe.yaml", "recipe_version: 1\nrules:\n  - {match: [mlp], quant_algo: FP8}\n");
  int64_t mlp = 0;
  int64_t cache = 0;
  int64_t all = 0;
  for (const auto& [name, tensor] : quantized().tensors) {
    all += std::ssize(tensor.bytes);
    if (name.find(".mlp.") != std::string::npos) mlp += std::ssize(tensor.bytes);
    if (name.ends_with(".k_scale") || name.ends_with(".v_scale")) cache += std::ssize(tensor.bytes);
  }
  const Field sizes = json_of(report_)["size_by_format"];
  EXPECT_EQ(sizes["kv_cache_scales"].integer(), cache);
  EXPECT_EQ(sizes["FP8"].integer(), mlp);
  for (const auto& [format, size] : sizes.members()) all -= size.integer();
  EXPECT_EQ(all, 0);
  EXPECT_EQ(dump_json(Field::read(out_ / kReportFile)["size_by_format"].json()), dump_json(sizes.json()));
}

TEST_F(Reports, OtherCommandsNeitherCopyNorMissThem) {
  options_.method = "max";
  quantized();
  const Path copy = scratch_ / "copy";
  convert({.checkpoint = out_, .output = copy, .layout = "modelopt"});
  EXPECT_EQ(files_in(copy).size() + 3, files_in(out_).size());
  EXPECT_EQ(dump_json(json_of(verify({.checkpoint = copy, .against = out_}))["findings"].json()), "[]");
  EXPECT_EQ(dump_json(json_of(verify({.checkpoint = out_, .against = source_}))["findings"].json()), "[]");
  EXPECT_THAT(inspect({.path = out_}).warnings, testing::IsEmpty());
  convert({.checkpoint = copy, .output = out_, .layout = "plain", .overwrite = true});
  EXPECT_EQ(files_in(out_).size(), repeatable_files_in(out_).size() + 1)
      << "they would tell of the replaced checkpoint";
  EXPECT_THAT(files_in(out_).at("README.md"), HasSubstr("Layout: plain"));
}

TEST_F(Reports, ExpertsShareACellAndThePageStaysSmall) {
  JsonObject errors{{"lm_head", 0.01}};
  JsonObject tokens;
  std::vector<std::string> starved;
  for (int layer = 3; layer < 61; ++layer) {  // DeepSeek-R1's.
    const std::string experts = fmt::format("model.layers.{}.mlp.experts", layer);
    std::vector<int> counts;
    for (int expert = 0; expert < 256; ++expert) {
      counts.push_back(expert == 9 ? 0 : expert + 1);
      for (const char* part : {"gate_proj", "up_proj", "down_proj"}) {
        errors.emplace_back(fmt::format("{}.{}.{}", experts, expert, part), layer == 7 && expert == 99 ? 0.25 : 0.0625);
        starved.push_back(errors.back().first);
      }
    }
    tokens.emplace_back(experts, counts);
  }
  const std::string page = quantize_page(report_with(
      {{"weight_errors", errors}, {"expert_tokens", tokens}, {"unsolved", JsonObject{{"few_tokens", starved}}}}));
  EXPECT_LT(page.size(), 100'000);
  EXPECT_THAT(page, HasSubstr(R"(class="s7" title="model.layers.7.mlp.experts.99.up_proj: 25.00%, the worst of 256)"));
  EXPECT_THAT(page, HasSubstr(R"(class="s0" title="model.layers.60.mlp.experts.0.up_proj: 6.25%)"));
  EXPECT_THAT(page, HasSubstr("not on the map: 1<"));
  EXPECT_THAT(page, HasSubstr(R"(s5" style="width:11.72%")")) << "30 experts saw from 1 to 31 tokens";
  EXPECT_THAT(page, HasSubstr("<td>0<td>129<td>256<td>9\n"));
  EXPECT_THAT(page, HasSubstr("model.layers.{3..60}.mlp.experts.0.down_proj"));
  EXPECT_THAT(page, HasSubstr("(14848 in all)"));
}

TEST_F(Reports, TheCardServesOnlyWithTheReportsEngines) {
  const auto card = [&](const std::vector<std::string>& engines) {
    return model_card_section(report_with({{"engines", engines}, {"output", "-my model"}}));
  };
  EXPECT_THAT(card({"vllm"}), AllOf(HasSubstr("\nvllm serve './-my model' --kv-cache-dtype fp8\n"),
                                    Not(HasSubstr("sglang")), Not(HasSubstr("trtllm"))));
  EXPECT_THAT(card({"trtllm"}), AllOf(HasSubstr("\ntrtllm-serve "), Not(HasSubstr("vllm"))));
  EXPECT_THAT(card({}), AllOf(HasSubstr("no engine"), Not(HasSubstr("serve"))));
}

TEST_F(Reports, EvalChecksThePagesPathBeforeTheWork) {
  EvaluateOptions options = evaluation(source_);
  options.html = scratch_ / "eval.html";
  for (int run = 0; run < 2; ++run) evaluate(options);
  EXPECT_THAT(read_file(options.html, kGiB), HasSubstr(fmt::format("<b>{:.2f} ±", score(source_))));

  quantized();
  options.model = scratch_ / "absent";
  const auto before = files_in(scratch_.folder());
  for (const auto& [path, cause] : {std::pair(source_, "it is a folder"),
                                    {scratch_ / "new/", "it is a folder"},
                                    {scratch_ / "new/eval.html", "its folder does not exist"},
                                    {scratch_ / "answers", "another option"},
                                    {data_, "another option"},
                                    {out_ / kReportPage, "no page that eval wrote"}}) {
    options.html = path;
    options.answers = path.filename() == "answers" ? path : "";
    EXPECT_THAT(error_of([&] { evaluate(options); }), HasSubstr(cause));
  }
  EXPECT_TRUE(files_in(scratch_.folder()) == before);
}

TEST(EvalPage, SortsTheSubjectsAndKeepsTheirNamesText) {
  Json report = parse_json(R"({"model": "m", "task": "mmlu", "score": 50, "command": "tare", "subjects": {
      "law": {"samples": 4, "score": 25.0, "source_score": 25.0, "difference": 0.0, "interval": [-1, 1], "lost": 0},
      "<b>\u0007": {"samples": 8, "score": 75.0, "source_score": 87.5, "difference": -12.5, "interval": [-30, 5]}}})",
                           JsonSyntax::kStrict, "report");
  const std::string odd = "<td>&lt;b&gt;\\x07<td>8<td>75.0";
  const std::string alone = evaluate_page({report, "report"});
  EXPECT_THAT(alone, AllOf(testing::StartsWith(page_start("eval")), HasSubstr(odd), HasSubstr("width:75.00%")));
  EXPECT_LT(alone.find("<td>law"), alone.find(odd));
  report["source_score"] = 56.25;
  const std::string paired = evaluate_page({report, "report"});
  EXPECT_THAT(paired, HasSubstr("87.5<td>-12.50 (-30.00 to 5.00)"));
  EXPECT_LT(paired.find(odd), paired.find("<td>law"));
}

TEST(CommandLine, KeepsAZeroThatIsNoDefault) {
  EXPECT_EQ(command_line(EvaluateOptions{.model = "m",
                                         .task = "gsm8k",
                                         .samples = kAllSamples,
                                         .max_loss = 0,
                                         .decoding = {.temperature = 0, .top_p = 0.95},
                                         .shots = 0,
                                         .reference_spec = {"a=b"}}),
            "tare eval m --task gsm8k --samples all --shots 0 --max-loss 0 --reference-spec 'a=b' --temperature 0 "
            "--top-p 0.95");
  EXPECT_EQ(command_line(BuildOptions{.config = "c", .settings = {"input=a", "input=b", "work_dir=", "onnx_opt.x"}}),
            "tare build --config c --input b '--work_dir=' --onnx_opt.x");
}

}  // namespace
}  // namespace tare
