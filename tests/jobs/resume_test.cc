#include <cerrno>
#include <chrono>
#include <set>
#include <thread>

#include "eval/tasks/journal.h"
#include "job_test.h"
#include "report/report_json.h"
#include "text/byte_tokenizer.h"

namespace tare {
namespace {

using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

struct Interrupted : std::exception {};

class Resuming : public JobTest {
 protected:
  Resuming() { use("llama"); }

  void use(const std::string& family) {
    remove_path(source_);
    TinyCheckpoint::random(tiny_config(family, R"("num_hidden_layers": 3)")).write(source_);
  }

  static std::string findings_of(const Report& report) {
    Json json = json_of(report).json();
    for (const char* key : {"resumed_layers", "command"}) json.erase(key);
    return dump_json(json);
  }

  void run_unbroken() {
    remove_path(out_);
    report_ = quantize(options_);
    expected_ = repeatable_files_in(out_);
    remove_path(out_);
  }

  // Returns the layers that it did not repeat.
  int64_t finish() {
    const Report report = quantize(options_);
    EXPECT_TRUE(repeatable_files_in(out_) == expected_);
    EXPECT_EQ(findings_of(report), findings_of(report_));
    remove_path(out_);
    return json_of(report)["resumed_layers"].integer();
  }

  // As an unbroken run, with one more warning.
  void expect_a_fresh_start(const std::string& cause) {
    Report report = quantize(options_);
    EXPECT_EQ(json_of(report)["resumed_layers"].integer(), 0);
    EXPECT_TRUE(repeatable_files_in(out_) == expected_);
    const std::string dropped = "--overwrite has dropped an unfinished run " + cause;
    EXPECT_EQ(std::erase_if(report.warnings, [&](const std::string& warning) { return warning.starts_with(dropped); }),
              1);
    Report unbroken = report_;
    for (Report* each : {&report, &unbroken}) add_keys({{"warnings", each->warnings}}, *each);
    EXPECT_EQ(findings_of(report), findings_of(unbroken));
  }

  void interrupt_at(double fraction) {
    QuantizeOptions options = options_;
    options.common.progress = [&](const ProgressUpdate& update) {
      if (update.task == "quantizing" && update.fraction >= fraction) throw Interrupted();
    };
    EXPECT_THROW(quantize(options), Interrupted);
    EXPECT_FALSE(path_exists(out_ / "config.json"));
  }

  // It had no checksums, and no choice of transforms.
  void make_state_the_first_releases(const std::function<void(Json& state, Json& inputs)>& change = {}) const {
    const Path file = out_ / ".tare-staging/scratch/resume.json";
    Json state = Field::read(file).json();
    Json inputs = *find_member(state, "inputs");
    inputs.erase("choice of transforms");
    for (const char* key : {"checksum", "tensor_checksums", "stream_checksums"}) state.erase(key);
    if (change) change(state, inputs);
    state["inputs"] = inputs;
    write_file(file, dump_json(state));
  }

  // A copy of the folder, taken at a step, is what a kill at that step would leave. Tensors' own writes are sampled.
  void expect_resumption_from_each_kill(const std::string& last_file = "config.json") {
    run_unbroken();
    std::vector<Path> leftovers;
    int64_t writes = 0;
    inject_file_fault([&](std::string_view operation, const Path& path) {
      if (operation == "write" && (path.extension() == ".safetensors" || path.extension() == ".gguf") &&
          ++writes % 23 != 0)
        return 0;
      leftovers.push_back(scratch_ / std::to_string(leftovers.size()));
      std::filesystem::copy(out_, leftovers.back(), std::filesystem::copy_options::recursive);
      return 0;
    });
    quantize(options_);
    inject_file_fault({});
    std::vector<int64_t> resumed;
    for (const Path& leftover : leftovers) {
      remove_path(out_);
      rename_path(leftover, out_);
      if (!path_exists(out_ / last_file)) resumed.push_back(finish());
    }
    EXPECT_TRUE(std::ranges::is_sorted(resumed));
    EXPECT_THAT(std::set(resumed.begin(), resumed.end()), testing::ElementsAre(0, 1, 2));
  }

  // Dawdles in the second layer of the task, so that its end is saved, and stops in the third.
  static ProgressSink stop_in_third_layer(const std::string& task, double second = 0.4, double third = 0.7) {
    return [task, second, third, waited = false](const ProgressUpdate& update) mutable {
      if (update.task != task) return;
      if (update.fraction > third) throw Interrupted();
      if (update.fraction > second && !std::exchange(waited, true))
        std::this_thread::sleep_for(std::chrono::seconds(1));
    };
  }

  // Of the updates that each task gives.
  ProgressSink note_first_fractions() {
    first_fractions_.clear();
    return [this](const ProgressUpdate& update) { first_fractions_.emplace(update.task, update.fraction); };
  }

  std::map<std::string, double> first_fractions_;
  Files expected_;
};

TEST_F(Resuming, ASolverGoesOnFromAKillAtAnyStep) {
  options_.shard_size = "10kB";
  expect_resumption_from_each_kill();
}

TEST_F(Resuming, AMixtureGoesOnFromAKillAtAnyStep) {
  use("mixtral");
  expect_resumption_from_each_kill();
}

TEST_F(Resuming, AJobWithoutDataGoesOnFromAKillAtAnyStep) {
  options_.calib = "none";
  expect_resumption_from_each_kill();
}

TEST_F(Resuming, AGgufOfSeveralFilesGoesOnFromAKillAtAnyStep) {
  remove_path(source_);
  TinyCheckpoint::random(tiny_config("mixtral", R"("num_hidden_layers": 3, "intermediate_size": 32)")).write(source_);
  options_.algo = "Q4_1";
  options_.kv_cache = "";
  options_.shard_size = "50kB";
  expect_resumption_from_each_kill("source-Q4_1-00001-of-00002.gguf");
}

TEST_F(Resuming, EachWriteSyncAndRenameMayFail) {
  options_.method = "max";
  run_unbroken();
  std::set<int64_t> resumed;
  for (int failing = 0;; ++failing) {
    int step = 0;
    inject_file_fault(
        [&](std::string_view /*operation*/, const Path& /*path*/) { return step++ == failing ? EIO : 0; });
    try {
      quantize(options_);
      EXPECT_EQ(step, failing) << "a failure went unreported";
      break;
    } catch (const Error& error) {
      EXPECT_EQ(error.problem().fault, Fault::kMachine);
      ASSERT_FALSE(path_exists(out_ / "config.json")) << error.what();
    }
    inject_file_fault({});
    resumed.insert(finish());
  }
  EXPECT_THAT(resumed, testing::ElementsAre(0, 1, 2));
}

TEST_F(Resuming, LargeStreamsAreSyncedAfterFurtherWorkAndCountOnlyThen) {
  remove_path(source_);
  TinyCheckpoint::random(tiny_config("llama", R"("num_hidden_layers": 2, "hidden_size": 256)")).write(source_);
  options_.calib = write_windows(scratch_ / "long.jsonl", random_windows(std::vector<int64_t>(82, 60)));
  options_.calib_samples = 82;  // The two streams take just over 10 MB.
  run_unbroken();
  const Path killed = scratch_ / "killed";
  double fraction = 0;
  double synced_at = 0;
  inject_file_fault([&](std::string_view operation, const Path& path) {
    if (operation != "sync" || !path.filename().string().starts_with("streams")) return 0;
    synced_at = fraction;
    std::filesystem::copy(out_, killed, std::filesystem::copy_options::recursive);
    return 0;
  });
  options_.common.progress = [&](const ProgressUpdate& update) {
    if (update.task != "quantizing") return;
    // A save is due only after fifty times as long as it is expected to take.
    if (fraction == 0 && update.fraction > 0) std::this_thread::sleep_for(std::chrono::seconds(2));
    fraction = update.fraction;
    if (synced_at > 0) throw Interrupted();
  };
  EXPECT_THROW(quantize(options_), Interrupted);
  inject_file_fault({});
  EXPECT_GT(synced_at, 0.55);
  options_.common.progress = nullptr;
  EXPECT_EQ(finish(), 1);
  rename_path(killed, out_);
  EXPECT_EQ(finish(), 0);
}

TEST_F(Resuming, FinishedLayersAreNotRoundedAgain) {
  for (const std::string& calib : {options_.calib, std::string("none")}) {
    options_.calib = calib;
    options_.common.progress = nullptr;
    run_unbroken();
    interrupt_at(0.8);
    double first = 1;
    options_.common.progress = [&](const ProgressUpdate& update) {
      if (update.task == "quantizing") first = std::min(first, update.fraction);
    };
    EXPECT_EQ(finish(), 2);
    EXPECT_NEAR(first, 2.0 / 3, 1e-6);
  }
}

TEST_F(Resuming, FormatsAreNotTriedAgain) {
  options_.algo = "MIXED_PRECISION";
  options_.formats = {"NVFP4", "FP8"};
  options_.bits = 9;
  run_unbroken();
  interrupt_at(0);
  options_.common.progress = [](const ProgressUpdate& update) {
    EXPECT_TRUE(update.task != "trying formats" || update.fraction > 0.99);
  };
  EXPECT_EQ(finish(), 0);
}

TEST_F(Resuming, ChangedInputsAreRefusedAndTheWorkIsKept) {
  run_unbroken();
  interrupt_at(0.3);
  const QuantizeOptions same = options_;
  const auto refusal_of = [&](const auto& change) {
    change();
    std::string message = refusal();
    options_ = same;
    return message;
  };
  EXPECT_THAT(refusal_of([&] { options_.method = "mse"; }),
              HasSubstr("unfinished run with a different set of options"));
  EXPECT_THAT(refusal_of([&] { options_.calib_samples = 2; }), HasSubstr("a different calibration text"));
  EXPECT_THAT(refusal_of([&] { options_.recipe = scratch_.write("recipe.yaml", "steps: {rotation: false}"); }),
              HasSubstr("a different recipe"));
  EXPECT_THAT(refusal_of([&] { options_.exclude = {"misspelt"}; }), HasSubstr("matches no module"));
  EXPECT_THAT(error_of([&] { convert({.checkpoint = source_, .output = out_, .layout = "plain"}); }),
              HasSubstr("unfinished run"));
  options_.common.max_memory = "1G";
  EXPECT_EQ(finish(), 1);
}

TEST_F(Resuming, AChangedSourceTakesOverwrite) {
  run_unbroken();
  interrupt_at(0.3);
  use("llama");
  EXPECT_THAT(refusal(), HasSubstr("a different source"));
  options_.overwrite = true;
  expect_a_fresh_start("with a different source");
}

TEST_F(Resuming, ASourceMayBeLinkedAndMoved) {
  run_unbroken();
  interrupt_at(0.3);
  std::filesystem::create_hard_link(source_ / "config.json", scratch_ / "link");
  options_.model = scratch_ / "moved";
  rename_path(source_, options_.model);
  EXPECT_EQ(json_of(quantize(options_))["resumed_layers"].integer(), 1);
  EXPECT_TRUE(repeatable_files_in(out_) == expected_);
}

TEST_F(Resuming, AChangeIsNoticedInASubfolderAndWithItsTimeKept) {
  JsonObject shards;
  for (const auto& [name, tensor] : TinyCheckpoint::read(source_).tensors)
    shards.emplace_back(name, "w/all.safetensors");
  write_file(source_ / "model.safetensors.index.json", dump_json(Json(JsonObject{{"weight_map", shards}})));
  const Path shard = source_ / "w/all.safetensors";
  make_folders(shard.parent_path());
  rename_path(source_ / "model.safetensors", shard);
  interrupt_at(0.3);
  const auto time = std::filesystem::last_write_time(shard);
  File::open_or_create(shard).write(File::open(shard).size() - 4, "abcd");
  std::filesystem::last_write_time(shard, time);
  EXPECT_THAT(refusal(), HasSubstr("a different source"));
}

TEST_F(Resuming, NoRunMixesLayersWithAndWithoutData) {
  interrupt_at(0.3);
  options_.calib = "None";
  EXPECT_THAT(refusal(), HasSubstr("unfinished run"));
  remove_path(out_);

  // Without a tokenizer, `best` gives up the built-in text.
  options_ = {.model = source_, .output = out_, .algo = "W4A16_NVFP4", .calib_samples = 1};
  TinyCheckpoint::random(tiny_config("llama", R"("num_hidden_layers": 3, "vocab_size": 259)")).write(source_);
  interrupt_at(0.5);
  write_byte_tokenizer(scratch_);
  copy_contents(scratch_ / "tokenizer.json", source_ / "tokenizer.json");
  EXPECT_THAT(refusal(), HasSubstr("unfinished run"));
}

TEST_F(Resuming, ASideFileThatGoesDuringTheRunCostsNothing) {
  write_file(source_ / "chat_template.jinja", "mine");
  options_.common.progress = [&](const ProgressUpdate& update) {
    if (update.task == "quantizing") remove_path(source_ / "chat_template.jinja");
  };
  quantize(options_);
  EXPECT_EQ(read_file(out_ / "chat_template.jinja", kKiB), "mine");
}

TEST_F(Resuming, ASideFileThatGoesBetweenRunsIsNotInTheOutput) {
  run_unbroken();
  write_file(source_ / "chat_template.jinja", "mine");
  interrupt_at(0.3);
  remove_path(source_ / "chat_template.jinja");
  EXPECT_EQ(finish(), 1);
}

TEST_F(Resuming, ARankThatOutlivesItsRunKeepsOthersOut) {
  interrupt_at(0.3);
  const File held = File::open(out_ / ".tare-staging/ranks");
  held.lock_shared();
  EXPECT_THAT(refusal(), HasSubstr("another run"));
}

TEST_F(Resuming, AnOverwriteSparesItsRecipe) {
  quantized();
  options_.overwrite = true;
  options_.recipe = scratch_.write("out/mine.yaml", "method: max");
  EXPECT_THAT(refusal(), HasSubstr("which this job reads"));
}

TEST_F(Resuming, TheTrialsOfFormatsGoOnFromALayer) {
  options_.algo = "MIXED_PRECISION";
  options_.formats = {"NVFP4", "FP8"};
  options_.bits = 9;
  int updates = 0;
  const ProgressSink count = [&](const ProgressUpdate& update) { updates += update.task == "trying formats" ? 1 : 0; };
  options_.common.progress = count;
  run_unbroken();
  const int unbroken = std::exchange(updates, 0);
  // One update starts the task, and one follows each of a layer's two branches.
  options_.common.progress = [&](const ProgressUpdate& update) {
    count(update);
    if (updates == 4) std::this_thread::sleep_for(std::chrono::seconds(1));
    if (updates == 6) throw Interrupted();
  };
  EXPECT_THROW(quantize(options_), Interrupted);
  updates = 0;
  options_.common.progress = count;
  finish();
  EXPECT_EQ(updates, unbroken - 4);
}

TEST_F(Resuming, ConvertGoesOnFromALayer) {
  options_.algo = "FP8";  // Whose scales the other layout narrows.
  options_.output = scratch_ / "first";
  quantize(options_);
  ConvertOptions options{.checkpoint = options_.output, .output = out_, .layout = "compressed-tensors"};
  const Report unbroken = convert(options);
  ASSERT_GT(json_of(unbroken)["largest_scale_change"].number(), 0);
  expected_ = files_in(out_);
  remove_path(out_);
  options.common.progress = stop_in_third_layer("converting", 1);
  EXPECT_THROW(convert(options), Interrupted);
  options.common.progress = note_first_fractions();
  EXPECT_EQ(convert(options).json, unbroken.json);
  EXPECT_NEAR(first_fractions_["converting"], 2.0 / 3, 1e-6);
  EXPECT_TRUE(files_in(out_) == expected_);
}

class ResumingKl : public Resuming {
 protected:
  ResumingKl() {
    quantized();
    unbroken_ = evaluate(kl_).json;
    kl_.common.progress = stop_in_third_layer("running the source");
    EXPECT_THROW(evaluate(kl_), Interrupted);
    kl_.common.progress = note_first_fractions();
  }

  EvaluateOptions kl_ = evaluation(out_, source_);
  Path saved_ = scratch_ / "cache/evaluations";
  std::string unbroken_;
};

TEST_F(ResumingKl, GoesOnFromALayerAndLeavesNothing) {
  EXPECT_EQ(evaluate(kl_).json, unbroken_);
  EXPECT_NEAR(first_fractions_["running the source"], 2.0 / 3, 1e-6);
  EXPECT_THAT(list_folder(saved_), testing::IsEmpty());
}

TEST_F(ResumingKl, StartsAgainAfterAnyChange) {
  const EvaluateOptions same = kl_;
  kl_.samples = 2;
  evaluate(kl_);
  EXPECT_EQ(first_fractions_["running the source"], 0);
  kl_ = same;
  kl_.decoding.attention_window = 4;
  first_fractions_.clear();
  evaluate(kl_);
  EXPECT_EQ(first_fractions_["running the source"], 0);
  use("llama");
  first_fractions_.clear();
  evaluate(same);
  EXPECT_EQ(first_fractions_["running the source"], 0);
}

TEST_F(ResumingKl, StartsAgainFromAFileThatIsCutShort) {
  for (const Path& path : list_folder(saved_)) File::open_or_create(path).resize(File::open(path).size() - 4);
  EXPECT_EQ(evaluate(kl_).json, unbroken_);
  EXPECT_EQ(first_fractions_["running the source"], 0);
}

TEST_F(ResumingKl, StartsAgainFromAFileWithAWrongByte) {
  for (const Path& path : list_folder(saved_)) File::open_or_create(path).write(File::open(path).size() / 2, "abcd");
  EXPECT_EQ(evaluate(kl_).json, unbroken_);
  EXPECT_EQ(first_fractions_["running the source"], 0);
}

TEST_F(ResumingKl, AFailedSaveLeavesNoEarlierOne) {
  kl_.common.progress = stop_in_third_layer("running the source", 0.7, 2);
  inject_file_fault([](std::string_view /*operation*/, const Path& /*path*/) { return ENOSPC; });
  EXPECT_THAT(evaluate(kl_).warnings, testing::Contains(HasSubstr("could not have been resumed")));
  EXPECT_THAT(list_folder(saved_), testing::IsEmpty());
}

TEST_F(Resuming, AConvertThatIsRefusedInALaterLayerLeavesNothing) {
  options_ = {
      .model = source_, .output = scratch_ / "first", .algo = "W8A16", .layout = "compressed-tensors", .calib = "none"};
  TinyCheckpoint model = TinyCheckpoint::random(tiny_config("llama", R"("num_hidden_layers": 3)"));
  model.tensors["model.layers.2.self_attn.o_proj.weight"] =
      TinyTensor::of(std::vector<float>(size_t{32} * 32, 1e9F), {32, 32}, DType::kBf16);
  model.write(source_);
  quantize(options_);
  EXPECT_THAT(error_of([&] { convert({.checkpoint = options_.output, .output = out_, .layout = "gptq"}); }),
              HasSubstr("outside the range of F16"));
  EXPECT_FALSE(path_exists(out_));
}

TEST_F(Resuming, AJournalEndsAtAnAnswerThatIsDamaged) {
  std::vector<std::string> warnings;
  const Path path = scratch_.write("cache/evaluations/exam.jsonl", R"({"journal_version": 1}
{"prompt": 0, "tokens": [5], "drafted": 0, "accepted": 0}
)");
  for (const int32_t prompt : {1, 2}) Journal("exam", 3, warnings).add(prompt, {.tokens = {prompt * 11111111}});
  EXPECT_EQ(Journal("exam", 3, warnings).earlier().size(), 3);
  File::open_or_create(path).write(read_file(path, kKiB).find("22222222"), "3");
  EXPECT_EQ(Journal("exam", 3, warnings).earlier().size(), 2);
}

TEST_F(Resuming, AnEvaluationThatCannotSaveWarns) {
  const double expected = score(source_);
  EvaluateOptions options = evaluation(source_);
  options.common.progress = stop_in_third_layer("running the model", 0.4, 2);
  inject_file_fault([](std::string_view /*operation*/, const Path& /*path*/) { return ENOSPC; });
  const Report report = evaluate(options);
  EXPECT_EQ(json_of(report)["score"].number(), expected);
  EXPECT_THAT(report.warnings, testing::Contains(HasSubstr("could not have been resumed")));
  EXPECT_THAT(list_folder(scratch_ / "cache/evaluations"), testing::IsEmpty());
}

// As release 0.1 wrote it for this fixture's model and text. Every later one must go on from it.
constexpr std::string_view kFirstVersion = R"json({
 "resume_version": 1,
 "inputs": {
  "calibration text": "a1e418381ecd0bfdd2e3e314fe7345c5",
  "machine": "F32 on 1 threads of AMD EPYC",
  "number of ranks": "1",
  "plan": "d97167a3284d638434c766384c6c1390",
  "recipe": "",
  "release": "0.1.0",
  "set of options": "quantize|nvfp4||fp8|||max||0|0||true|5000000000|0",
  "source": "a949077d6213c6a2ccd9ec19b532cba1"
 },
 "losses": [],
 "written": "111111111111111111111111111111110000000000000000100000000000010000000000000000100000000000011110000",
 "layers": 1,
 "record": {
  "weight_errors": {
   "model.layers.0.self_attn.q_proj": 0.0968,
   "model.layers.0.self_attn.k_proj": 0.1002,
   "model.layers.0.self_attn.v_proj": 0.0944,
   "model.layers.0.self_attn.o_proj": 0.0947,
   "model.layers.0.mlp.gate_proj": 0.0965,
   "model.layers.0.mlp.up_proj": 0.096,
   "model.layers.0.mlp.down_proj": 0.0928
  },
  "expert_tokens": {},
  "few_tokens": [],
  "singular": []
 }
})json";

TEST_F(Resuming, TheFirstVersionOfTheStateOpens) {
  options_.method = "max";
  const auto time = std::chrono::file_clock::from_sys(std::chrono::sys_days(std::chrono::year(2026) / 1 / 1));
  for (const Path& file : list_folder(source_)) std::filesystem::last_write_time(file, time);
  run_unbroken();
  interrupt_at(0.3);
  const Path saved = out_ / ".tare-staging/scratch";
  EXPECT_EQ(File::open(saved / "streams-1-0").size(), (16 + 9 + 16) * 32 * 4);
  write_file(saved / "resume.json", kFirstVersion);
  const Field report = json_of(quantize(options_));
  EXPECT_EQ(report["resumed_layers"].integer(), 1);
  EXPECT_EQ(report["weight_errors"].members().size(), 3 * 7);
  EXPECT_TRUE(repeatable_files_in(out_) == expected_);
}

// Half of a model with transforms and half without would be neither what was begun nor fit for adapters.
TEST_F(Resuming, ARunThatTheFirstReleaseBeganEndsWithItsDefaults) {
  options_.transforms = true;
  write_windows(data_, random_windows({64, 64, 64}));
  run_unbroken();
  interrupt_at(0.3);
  options_.transforms = false;
  EXPECT_THAT(refusal(), HasSubstr("different choice of transforms"));

  make_state_the_first_releases();
  interrupt_at(0.6);
  const Report report = quantize(options_);
  EXPECT_EQ(json_of(report)["resumed_layers"].integer(), 2);
  EXPECT_TRUE(repeatable_files_in(out_) == expected_);
  EXPECT_THAT(report.summary, HasSubstr("will not fit"));
}

// Today INT4 has pre-scales in modelopt, and another layout would be chosen for it.
TEST_F(Resuming, ARunThatTheFirstReleaseBeganKeepsItsTensorsAndLayout) {
  options_.algo = "W4A16_AWQ";
  options_.method = "gptq";
  options_.kv_cache = "";
  options_.group_size = 16;
  options_.layout = "modelopt";
  TinyCheckpoint expected = quantized();
  const auto is_pre_scale = [](const auto& entry) { return entry.first.ends_with("pre_quant_scale"); };
  ASSERT_GT(std::erase_if(expected.tensors, is_pre_scale), 0);
  remove_path(out_);
  interrupt_at(0.3);
  make_state_the_first_releases([](Json& state, Json& inputs) {
    inputs.erase("plan");
    state["written"] = "";
    state["layers"] = 0;
  });
  interrupt_at(0.6);
  make_state_the_first_releases([](Json& /*state*/, Json& inputs) {
    inputs["set of options"] = "quantize|w4a16_awq|||||gptq||0|16||true|5000000000|0";
  });
  options_.layout = "";
  EXPECT_GT(json_of(quantize(options_))["resumed_layers"].integer(), 0);
  EXPECT_TRUE(TinyCheckpoint::read(out_).tensors == expected.tensors);
}

TEST_F(Resuming, AnotherMachineGoesOnWithAWarning) {
  interrupt_at(0.3);
  make_state_the_first_releases([](Json& /*state*/, Json& inputs) { inputs["machine"] = "F32 on an abacus"; });
  EXPECT_THAT(quantize(options_).warnings, testing::Contains(HasSubstr("its bytes may differ")));
}

TEST_F(Resuming, MoreThreadsGoOnToTheSameBytes) {
  const TinyCheckpoint expected = quantized();
  remove_path(out_);
  interrupt_at(0.3);
  options_.common.threads = 3;
  EXPECT_THAT(quantize(options_).warnings, testing::Not(testing::Contains(HasSubstr("its bytes may differ"))));
  EXPECT_TRUE(TinyCheckpoint::read(out_).tensors == expected.tensors);
}

TEST_F(Resuming, OneWrongByteInTheSavedWorkIsNoticed) {
  run_unbroken();
  for (const char* name : {"scratch/streams-1-0", "files/model.safetensors"}) {
    options_.overwrite = false;
    interrupt_at(0.3);
    const Path path = out_ / ".tare-staging" / name;
    std::string bytes = read_file(path, kMiB);
    bytes[bytes.find_first_not_of('\0')] ^= 1;
    write_file(path, bytes);
    EXPECT_THAT(refusal(Fault::kMachine), HasSubstr("checksum"));
    options_.overwrite = true;
    expect_a_fresh_start("whose work is damaged");
    remove_path(out_);
  }
}

TEST_F(Resuming, AStateThatStillParsesIsChecked) {
  interrupt_at(0.3);
  const Path path = out_ / ".tare-staging/scratch/resume.json";
  std::string state = read_file(path, kMiB);
  state[state.find("00", state.find("\"written\""))] = '1';
  write_file(path, state);
  EXPECT_THAT(refusal(), HasSubstr("checksum"));
}

TEST_F(Resuming, StrayFilesInTheOutputBlockNothing) {
  run_unbroken();
  interrupt_at(0.3);
  for (const char* name : {"progress.txt", "logs/0"}) scratch_.write(Path("out") / name, expected_[name] = "mine");
  expected_["logs"] = "";
  EXPECT_EQ(finish(), 1);
}

TEST_F(Resuming, ASourceThatChangesDuringTheRunLeavesNothing) {
  // One byte, between the fingerprint's samples or not, with the time of writing put back.
  const auto change_at = [&](const Path& file, double fraction) -> ProgressSink {
    return [=, done = false](const ProgressUpdate& update) mutable {
      if (update.task == "copying" || update.fraction < fraction || std::exchange(done, true)) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // A tick of the file system's clock.
      const auto time = std::filesystem::last_write_time(file);
      File::open_or_create(file).write(File::open(file).size() - 2, " ");
      std::filesystem::last_write_time(file, time);
    };
  };
  options_.method = "max";
  quantized();
  const Path first = scratch_ / "first";
  rename_path(out_, first);
  for (const auto& [name, fraction] :
       {std::pair("model.safetensors", 0.4), {"model.safetensors", 1}, {"config.json", 1}}) {
    options_.common.progress = change_at(source_ / name, fraction);
    EXPECT_THAT(error_of([&] { quantize(options_); }), HasSubstr(std::string(name) + ": it changed during the run"));
    EXPECT_FALSE(path_exists(out_));
  }
  ConvertOptions options{.checkpoint = first, .output = out_, .layout = "plain"};
  options.common.progress = change_at(first / "model.safetensors", 1);
  EXPECT_THAT(error_of([&] { convert(options); }), HasSubstr("it changed during the run"));
  EXPECT_FALSE(path_exists(out_));
}

TEST_F(Resuming, ALinkToTheSourceOrALogBesideItIsNoChange) {
  run_unbroken();
  options_.common.progress = [&](const ProgressUpdate& update) {
    if (update.task != "quantizing" || path_exists(scratch_ / "link")) return;
    std::filesystem::create_hard_link(source_ / "model.safetensors", scratch_ / "link");
    write_file(source_ / "train_config.json", "{}");
  };
  quantize(options_);
  EXPECT_TRUE(repeatable_files_in(out_) == expected_);
}

TEST_F(Resuming, DamageIsNamed) {
  run_unbroken();
  const Path work = out_ / ".tare-staging";
  for (const char* name : {"scratch/streams-1-0", "files/model.safetensors"}) {
    interrupt_at(0.3);
    File::open_or_create(work / name).resize(100);
    EXPECT_THAT(refusal(Fault::kMachine), HasSubstr("wrong size"));
    remove_path(out_);
  }
  interrupt_at(0.3);
  write_file(work / "scratch/resume.json", R"({"resume_version": 2})");
  EXPECT_THAT(refusal(), HasSubstr("resume_version"));
  options_.overwrite = true;
  expect_a_fresh_start("whose state cannot be read");
}

}  // namespace
}  // namespace tare
