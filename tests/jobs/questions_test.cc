#include <cstdlib>

#include "../text/byte_tokenizer.h"
#include "eval/generator.h"
#include "job_test.h"
#include "pipeline/evaluate/runnable_model.h"

namespace tare {
namespace {

using testing::HasSubstr;

// A model that only ever says A, B, C or D, and two subjects of 12 questions.
class Questions : public JobTest {
 protected:
  Questions() {
    write_byte_tokenizer(scratch_, kAddsBos);
    write_model(source_, 1);
    for (const char* subject : {"art", "law"}) {
      std::string rows;
      for (int row = 0; row < 12; ++row)
        rows += fmt::format("Is {} {}?,1,2,3,{},{}\n", subject, row, row * 7919, "ABCD"[row % 4]);
      scratch_.write(fmt::format("data/{}_test.csv", subject), rows);
      scratch_.write(fmt::format("data/{}_dev.csv", subject), rows);
    }
  }

  void write_model(const Path& folder, unsigned seed, std::string_view family = "llama",
                   const std::string& more = "") const {
    const std::string shape =
        R"("vocab_size": 259, "max_position_embeddings": 512, "tie_word_embeddings": false)" + more;
    TinyCheckpoint model = TinyCheckpoint::random(tiny_config(family, shape), DType::kBf16, seed);
    std::vector<float> head(size_t{259} * 32);
    for (const int letter : {0, 1, 2, 3}) head[(('A' + letter) * 32) + (letter / 2)] = letter % 2 == 0 ? 2 : -2;
    model.tensors["lm_head.weight"] = TinyTensor::of(head, {259, 32}, DType::kBf16);
    std::vector<float> table = model.tensors["model.embed_tokens.weight"].values();
    std::fill_n(table.begin() + (ptrdiff_t{':'} * 32), 32, 0);  // So that the answer follows from the question.
    model.tensors["model.embed_tokens.weight"] = TinyTensor::of(table, {259, 32}, DType::kBf16);
    model.write(folder);
    copy_contents(scratch_ / "tokenizer.json", folder / "tokenizer.json");
  }

  Field run() { return json_of(report_ = evaluate(task_)); }
  std::string answers() {
    run();
    return read_file(task_.answers, kGiB);
  }
  std::string refused() {
    return error_of([&] { run(); });
  }

  EvaluateOptions task_{.model = source_,
                        .task = "mmlu",
                        .data = scratch_ / "data",
                        .shots = 1,
                        .answers = scratch_ / "answers",
                        .common = options_.common};
};

TEST_F(Questions, ThePageHasTheSubjectsAndAFailedGate) {
  task_.against = out_;
  double difference = 0;
  for (unsigned seed = 2; difference == 0 && seed < 10; ++seed) {
    write_model(out_, seed);
    difference = run()["difference"].number();
  }
  if (difference > 0) std::swap(task_.model, task_.against);
  task_.max_loss = 0;
  task_.html = scratch_ / "eval.html";
  const Field law = run()["subjects"]["law"];
  ASSERT_FALSE(report_.passed);
  const std::string page = read_file(task_.html, kGiB);
  EXPECT_THAT(page, HasSubstr(fmt::format("<td>law<td>12<td>{:.1f}<", law["score"].number())));
  EXPECT_THAT(page, HasSubstr(fmt::format("<td>{:.1f}<td>{:+.2f} (", law["source_score"].number(),
                                          law["difference"].number())));
  EXPECT_THAT(page, HasSubstr("FAILED"));
}

TEST_F(Questions, SharingBatchingAndSpeculationChangeNoAnswer) {
  task_.decoding.temperature = 2;
  const std::string usual = answers();
  task_.batch_size = 1;
  EXPECT_EQ(answers(), usual);
  task_.decoding.speculate = "ngram";
  EXPECT_EQ(answers(), usual);
  task_.common.seed = 1;
  EXPECT_NE(answers(), usual);
}

TEST_F(Questions, APromptThatIsTooLongKeepsBosAndItsEnd) {
  task_.length = 12;
  EXPECT_THAT(answers(), HasSubstr(fmt::format("[256,{}]", fmt::join(ids_of("0\nAnswer:"), ","))));
  EXPECT_EQ(json_of(report_)["truncated"].integer(), 24);
}

TEST_F(Questions, WeightsThatAreReadForEachPassGiveTheSameTokens) {
  write_model(source_, 1, "mixtral", R"(, "num_local_experts": 4, "num_experts_per_tok": 2)");
  const Checkpoint checkpoint = open_checkpoint(source_);
  const std::vector<Prompt> prompts{{{1, 2, 3, 4}, 0}, {{1, 2, 9}, 0}, {{5}}};
  const auto tokens_with = [&](int64_t room, bool keeps_all) {
    Decoder decoder(checkpoint.model, *checkpoint.weights, DType::kF32, room);
    std::map<size_t, std::vector<int32_t>> tokens;
    generate_all(decoder, Schedule(checkpoint.inventory, prompts, 20, 0), prompts, std::vector<size_t>{0, 1, 2},
                 {.max_tokens = 20,
                  .reach = 24,
                  .sampling = {.temperature = 0.2},
                  .on_completion = [&](size_t prompt, const Completion& done) { tokens[prompt] = done.tokens; }});
    EXPECT_EQ(decoder.keeps_all_weights(), keeps_all);
    return tokens;
  };
  for (const int64_t room : {0, 30'000, 100'000}) EXPECT_EQ(tokens_with(room, false), tokens_with(kGiB, true));
}

TEST_F(Questions, AWindowBoundsTheMemoryOfALongText) {
  std::vector<std::string> warnings;
  const auto budget = [&](int64_t window) {
    const RunnableModel model = open_runnable({source_}, {.attention_window = window}, warnings);
    return Schedule(model.checkpoint.inventory, std::vector<Prompt>{{{1}}}, 6399, 1).state_budget();
  };
  constexpr int64_t kPerToken = int64_t{2} * 2 * 16 * 4;
  EXPECT_EQ(budget(0), 6400 * kPerToken);
  EXPECT_EQ(budget(60), 192 * kPerToken);
}

TEST_F(Questions, AnInterruptedRunGoesOnUnlessItsModelHasChanged) {
  task_.decoding.temperature = 2;
  const std::string whole = answers();
  const auto interrupt = [&] {
    task_.common.progress = [](const ProgressUpdate& update) {
      if (update.fraction > 0.5) throw Error({.cause = "interrupted"});
    };
    refused();
    task_.common.progress = {};
  };
  interrupt();
  const File journal = File::open_or_create(list_folder(scratch_ / "cache/evaluations").at(0));
  journal.write(journal.size(), "{\"prompt\": 23, \"tok");
  EXPECT_EQ(answers(), whole);
  EXPECT_THAT(json_of(report_)["resumed"].integer(), testing::AllOf(testing::Gt(9), testing::Lt(16)));
  EXPECT_TRUE(list_folder(scratch_ / "cache/evaluations").empty());
  interrupt();
  write_model(source_, 2);
  EXPECT_EQ(run()["resumed"].integer(), 0);
}

TEST_F(Questions, ItRunsWithoutAPlaceForItsJournal) {
  scratch_.write("cache", "");
  EXPECT_EQ(run()["samples"].integer(), 24);
  EXPECT_THAT(report_.warnings, testing::ElementsAre(HasSubstr("resumed")));
}

TEST_F(Questions, ComparesQuestionByQuestionAndGatesTheLoss) {
  write_model(out_, 2);
  task_.decoding.temperature = 0.7;
  const double first = run()["score"].number();
  task_.model = out_;
  const double second = run()["score"].number();
  ASSERT_NE(first, second);
  task_.model = first < second ? source_ : out_;
  task_.against = first < second ? out_ : source_;
  task_.max_loss = std::abs(first - second);
  const Field json = run();
  EXPECT_FALSE(report_.passed);
  EXPECT_THAT(json["reason"].string(), HasSubstr("no better than chance"));
  EXPECT_THAT(report_.summary, HasSubstr("no better than chance"));
  EXPECT_EQ(json["reference"].number(), std::max(first, second));
  EXPECT_EQ(json["lost"].integer() - json["gained"].integer(), std::lround(std::abs(first - second) * 0.24));
  EXPECT_EQ(json["lost"].integer(),
            json["subjects"]["art"]["lost"].integer() + json["subjects"]["law"]["lost"].integer());
}

TEST_F(Questions, AModelThatKnowsTheAnswersPassesIfTheIntervalAllows) {
  task_.shots = 0;
  const std::string given = answers();
  std::map<std::string, std::string> files;
  for (const std::string_view line : split(trim(given), '\n')) {
    const Field answer(parse_json(line, JsonSyntax::kStrict, ""), "");
    const std::string subject = answer["subject"].string();
    const int64_t row = answer["index"].integer();
    files[subject] += fmt::format("Is {} {}?,1,2,3,{},{}\n", subject, row, row * 7919, answer["text"].string()[0]);
  }
  for (const auto& [subject, rows] : files) scratch_.write(fmt::format("data/{}_test.csv", subject), rows);
  task_.against = source_;
  task_.max_loss = 7.6;  // With no answer changed, the interval reaches 1.96 / (24 + 2).
  EXPECT_EQ(run()["score"].number(), 100);
  EXPECT_TRUE(report_.passed) << report_.summary;
  EXPECT_FALSE(json_of(report_)["reason"].present());
  task_.max_loss = 7.5;
  EXPECT_THAT(run()["gates"].items()[0]["reason"].string(), HasSubstr("reaches a loss of 7.54, so it is too wide"));
  EXPECT_FALSE(report_.passed);
}

TEST_F(Questions, ItReplacesNeitherItsDataNorAFileThatAppearsMeanwhile) {
  EvaluateOptions options = evaluation(source_);
  options.html = scratch_ / "page.html";
  evaluate(options);
  options.data = options.html;
  EXPECT_THAT(error_of([&] { evaluate(options); }), HasSubstr("another option names it too"));

  options.data = data_;
  options.common.progress = [&](const ProgressUpdate&) { write_file(options.html, "mine"); };
  EXPECT_THAT(evaluate(options).warnings, testing::Contains(HasSubstr("the page was not written")));
  EXPECT_EQ(read_file(options.html, kMiB), "mine");
  task_.common.progress = [&](const ProgressUpdate&) { write_file(task_.answers, "mine"); };
  EXPECT_THAT(refused(), HasSubstr("no file of answers"));
  EXPECT_EQ(read_file(task_.answers, kMiB), "mine");
}

TEST_F(Questions, TheRowFollowsTheCheckpointAndTheRun) {
  options_.algo = "FP8";
  quantized();
  task_.model = out_;
  task_.references = scratch_.write("table.yaml", R"(org/out:
  - accuracy: 1
  - {quant_algo: FP8, accuracy: 2}
  - {quant_algo: FP8, kv_cache_quant_algo: FP8, accuracy: 99, num_samples: 7}
  - {quant_algo: FP8, kv_cache_quant_algo: FP8, accuracy: 3}
  - {quant_algo: FP8, spec_dec_algo: NGram, extra_acc_spec: "temperature=0.8,top_p=0.95", accuracy: 4}
  - {quant_algo: FP8, dtype: bfloat16, accuracy: 5}
)");
  task_.shots.reset();
  const Field json = run();
  EXPECT_FALSE(report_.passed);
  EXPECT_EQ(json["samples"].integer(), 8);
  EXPECT_NEAR(json["threshold"].number(), 99 - (1.6448536 * 50 * std::sqrt(2.0 / 7)), 1e-5);
  task_.decoding.kv_cache = "none";
  EXPECT_EQ(run()["reference"].number(), 2);
  task_.reference_spec = {"dtype=bfloat16"};
  EXPECT_EQ(run()["reference"].number(), 5);
  task_.reference_spec = {"quant_algo=null"};
  EXPECT_EQ(run()["reference"].number(), 1);
  task_.reference_spec = {};
  task_.decoding = {.temperature = 0.8, .top_p = 0.95, .kv_cache = "none", .speculate = "ngram"};
  EXPECT_EQ(run()["reference"].number(), 4);
  task_.decoding.top_p = 0.9;
  EXPECT_THAT(
      refused(),
      HasSubstr("the nearest: [quant_algo=FP8 spec_dec_algo=NGram extra_acc_spec=temperature=0.8,top_p=0.95] 4"));
  task_.reference_model = "org/oot";
  EXPECT_THAT(refused(), HasSubstr("the nearest: org/out"));
}

TEST_F(Questions, ARecordedRowIsTheNextRunsReference) {
  task_.references = scratch_ / "new.yaml";
  task_.record = true;
  task_.samples = 10;
  scratch_.write("data/art_test.csv", "Art?,1,2,3,4,A");
  const Field first = run();
  EXPECT_FALSE(first["passed"].exists());
  task_.record = false;
  task_.samples = 0;
  const Field second = run();
  EXPECT_NEAR(second["reference"].number(), first["score"].number(), 1e-3);
  EXPECT_EQ(second["samples"].integer(), 1 + 5);
  EXPECT_THAT(second["reason"].string(), HasSubstr("by guessing"));
  EXPECT_FALSE(report_.passed);
}

TEST_F(Questions, MaxLossGatesKlAndPerplexity) {
  quantized();
  for (const char* task : {"kl", "perplexity"}) {
    EvaluateOptions options = evaluation(out_, source_);
    options.task = task;
    options.max_loss = 1000;
    EXPECT_THAT(json_of(evaluate(options))["reason"].string(), HasSubstr("38 scored tokens are too few"));
    options.data = write_windows(scratch_ / "more.jsonl", random_windows({64, 64}));
    const Report passed = evaluate(options);
    const Field json = json_of(passed);
    const std::string line = fmt::format("passed: {} {:.5g}, limit {:.5g}", options.task == "kl" ? "KL" : task,
                                         json["score"].number(), json["threshold"].number());
    EXPECT_THAT(passed.summary, HasSubstr(line + (options.task == "kl" ? "\n" : " (the source has ")));
    const double loss = json["score"].number() - json["reference"].number();
    EXPECT_EQ(json["reference"].number(), options.task == "kl" ? 0 : json["source_perplexity"].number());
    EXPECT_TRUE(json["passed"].boolean());
    if (loss < 0) std::swap(options.model, options.against);
    options.max_loss = 0.99 * std::abs(loss);
    EXPECT_THAT(json_of(evaluate(options))["reason"].string(), HasSubstr(", limit ")) << task;
    options.max_loss = 1.01 * std::abs(loss);
    const Report doubtful = evaluate(options);
    EXPECT_FALSE(doubtful.passed);
    EXPECT_THAT(doubtful.summary, HasSubstr("too wide for --max-loss"));
  }
}

TEST_F(Questions, ACacheCanBeQuantizedForOneRun) {
  EvaluateOptions options = evaluation(source_, source_);
  EXPECT_NEAR(json_of(evaluate(options))["score"].number(), 0, 1e-7);
  options.decoding.kv_cache = "fp8";
  EXPECT_GT(json_of(evaluate(options))["score"].number(), 1e-6);
}

TEST_F(Questions, WrongOptionsAreRefusedByName) {
  const EvaluateOptions usual = task_;
  const std::vector<std::pair<std::function<void()>, std::string>> cases{
      {[&] { task_.max_loss = 1; }, "--against"},
      {[&] { task_.answers = source_ / "model.safetensors"; }, "no file of answers"},
      {[&] { task_.record = true; }, "--references"},
      {[&] { task_.reference_spec = {"algo=FP8"}; }, "quant_algo"},
      {[&] { task_.decoding.speculate = "mtp"; }, "no layer for multi-token prediction"},
      {[&] { task_.decoding.speculate = "eagle"; }, "--draft"},
      {[&] { task_.decoding.top_p = 95; }, "--top-p"},
      {[&] { task_.decoding.kv_cache = "INT8"; }, "calibrated scales"},
      {[&] { task_.common.max_memory = "10M"; }, "--max-memory"},
      {[&] { task_.task = "perplexity"; }, "--shots"},
      {[&] { task_ = {.model = source_, .task = "gsm8k"}; }, "--data"},
  };
  for (const auto& [change, words] : cases) {
    task_ = usual;
    change();
    EXPECT_THAT(refused(), HasSubstr(words));
  }
}

TEST_F(Questions, GenerationStreamsItsTextAndStopsAtAnEndToken) {
  std::string streamed;
  GenerateOptions options{.model = source_,
                          .prompt = "Go",
                          .max_tokens = 600,
                          .decoding = {.temperature = 0.3},
                          .on_text = [&](std::string_view piece) { streamed += piece; },
                          .common = options_.common};
  const Field whole = json_of(generate(options));
  EXPECT_EQ(whole["tokens"].integer(), 512 - 3);
  EXPECT_EQ(whole["text"].string(), streamed);
  write_file(source_ / "generation_config.json",
             fmt::format(R"({{"eos_token_id": [258, {}]}})", whole["token_ids"].items()[0].integer()));
  const Field ended = json_of(generate(options));
  EXPECT_EQ(ended["text"].string(), "");
  EXPECT_EQ(ended["finish_reason"].string(), "stop");
}

}  // namespace
}  // namespace tare
