#pragma once

#include "base/strings.h"
#include "support/scratch.h"
#include "support/tiny_checkpoint.h"
#include "tare/tare.h"

namespace tare {

// A tiny Llama in source_, and the options that quantize it into out_.
class JobTest : public testing::Test {
 protected:
  JobTest() {
    ::setenv("TARE_CACHE", (scratch_ / "cache").c_str(), 1);  // NOLINT(concurrency-mt-unsafe): no thread runs yet.
    model_.write(source_);
  }
  void TearDown() override { inject_file_fault({}); }

  static Field json_of(const Report& report) {
    return {parse_json(report.json, JsonSyntax::kStrict, "report"), "report"};
  }

  TinyCheckpoint quantized() {
    remove_path(out_);
    report_ = quantize(options_);
    return TinyCheckpoint::read(out_);
  }

  // The job must leave no trace.
  std::string refusal(Fault fault = Fault::kInput) const {
    const auto before = files_in(scratch_.folder());
    std::string message = error_of([&] { quantize(options_); }, fault);
    EXPECT_TRUE(files_in(scratch_.folder()) == before) << message;
    EXPECT_THAT(message, testing::HasSubstr("\n  fix: "));
    return message;
  }

  EvaluateOptions evaluation(const Path& model, const Path& against = "") const {
    return {.model = model,
            .task = against.empty() ? "perplexity" : "kl",
            .data = data_,
            .against = against,
            .common = options_.common};
  }

  double score(const Path& model, const Path& against = "") const {
    return json_of(evaluate(evaluation(model, against)))["score"].number();
  }

  Scratch scratch_;
  Path source_ = scratch_ / "source";
  Path out_ = scratch_ / "out";
  Path data_ = write_windows(scratch_ / "ids.jsonl", random_windows({16, 9, 16}));
  TinyCheckpoint model_ = TinyCheckpoint::random(tiny_config("llama"));
  QuantizeOptions options_{.model = source_,
                           .output = out_,
                           .algo = "NVFP4",
                           .kv_cache = "FP8",
                           .calib = data_,
                           .calib_samples = 3,
                           .common = {.threads = 1, .compute = "f32"}};
  Report report_;
};

// Wide enough for groups and tiles of 128, and with no KV cache asked for.
class WideJobTest : public JobTest {
 protected:
  WideJobTest() {
    model_ =
        TinyCheckpoint::random(tiny_config("llama", R"("hidden_size": 128, "intermediate_size": 256, "head_dim": 64)"));
    model_.write(source_);
    options_.kv_cache = "";
  }
};

}  // namespace tare
