#include "pipeline/texts/own_text.h"

#include <sys/stat.h>

#include <set>

#include "job_test.h"
#include "pipeline/texts/openings.h"
#include "text/byte_tokenizer.h"
#include "text/chat/chat_template.h"

namespace tare {
namespace {

using testing::Contains;
using testing::HasSubstr;

struct Stopped : std::exception {};

class OwnTextTest : public JobTest {
 protected:
  OwnTextTest() {
    use("");
    options_.algo = "W4A16_NVFP4";
    options_.kv_cache = "";
    options_.calib = "self";
    options_.calib_samples = 6;
    options_.calib_length = 64;
    options_.common.progress = [this](const ProgressUpdate& update) {
      has_written_ = has_written_ || update.task == "writing calibration text";
      if (update.task == "quantizing" && update.fraction >= stop_at_) throw Stopped();
    };
  }

  void use(std::string_view changes, const std::function<void(TinyCheckpoint&)>& edit = {}) {
    remove_path(source_);
    TinyCheckpoint model = TinyCheckpoint::random(
        tiny_config("llama", fmt::format(R"("vocab_size": 264, "num_hidden_layers": 3{})", changes)));
    if (edit) edit(model);
    model.write(source_);
    write_byte_tokenizer(scratch_, kAddsBos);
    rename_path(scratch_ / "tokenizer.json", source_ / "tokenizer.json");
  }

  // Returns whether the job had the model write.
  bool writes() {
    has_written_ = false;
    output_ = quantized();
    return has_written_;
  }

  Field calibration() const { return json_of(report_)["calibration"]; }
  Path texts() const { return scratch_ / "cache" / "texts"; }

  void stop_halfway() {
    remove_path(out_);
    stop_at_ = 0.7;
    EXPECT_THROW(quantize(options_), Stopped);
    stop_at_ = 2;
  }

  TinyCheckpoint output_;
  bool has_written_ = false;
  double stop_at_ = 2;
};

TEST_F(OwnTextTest, FollowsTheSeedAloneAndIsCachedForItsOwner) {
  EXPECT_TRUE(writes());
  EXPECT_EQ(calibration()["source"].string(), "the model's own text");
  EXPECT_EQ(calibration()["tokens"].integer(), 6 * 64);
  const TinyCheckpoint first = output_;
  const Path file = list_folder(texts()).at(0);
  struct stat status{};
  ASSERT_EQ(::stat(file.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);

  EXPECT_FALSE(writes());
  EXPECT_TRUE(output_.tensors == first.tensors);
  File::open_to_write(file).write(40, "\x01\x01");
  options_.common.threads = 5;
  EXPECT_TRUE(writes());
  EXPECT_TRUE(output_.tensors == first.tensors);

  options_.common.seed = 1;
  EXPECT_TRUE(writes());
  EXPECT_FALSE(output_.tensors == first.tensors);
  options_.calib = "builtin";
  EXPECT_FALSE(writes());
  EXPECT_EQ(calibration()["source"].string(), "built-in text");
}

// Sampled at a temperature of 1, a text is as surprising to its model as the model expects: far less than random ids.
TEST_F(OwnTextTest, IsLikelyToItsModel) {
  use(R"(, "max_position_embeddings": 512)", [](TinyCheckpoint& model) {
    TinyTensor& gain = model.tensors.at("model.norm.weight");
    gain = TinyTensor::of(std::vector<float>(gain.shape[0], 4), gain.shape, gain.dtype);
  });
  const Checkpoint source = open_checkpoint(source_);
  const TokenWindows windows =
      OwnText(source, std::vector<int64_t>(16, 171), 0).write(Resources(options_.common), {}, "");
  for (const auto& window : windows) EXPECT_EQ(window.at(0), kBos);
  EXPECT_EQ(std::set(windows.begin(), windows.end()).size(), 16);
  const auto loss = [&](const TokenWindows& text) {
    data_ = write_windows(scratch_ / "text.jsonl", text);
    return std::log(score(source_));
  };
  EXPECT_LT(loss(windows), std::log(264) - 0.5);
  EXPECT_GT(loss(random_windows(std::vector<int64_t>(16, 171), 256)), std::log(264));
}

TEST_F(OwnTextTest, IsTheDefaultWhereItIsQuickAndFits) {
  options_.calib = "";
  EXPECT_FALSE(writes());
  EXPECT_EQ(calibration()["source"].string(), "built-in text");
  EXPECT_THAT(report_.summary, HasSubstr("not the model's own text, since writing that would more than double"));

  use(R"(, "hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 1, "max_position_embeddings": 512)");
  options_.calib_length = 0;
  options_.calib_samples = 8;
  EXPECT_TRUE(writes());
  EXPECT_FALSE(calibration()["why_not_own_text"].present());
  EXPECT_THAT(report_.summary, HasSubstr("plus 1024 tokens of built-in text\n"));

  // The KV caches would now take 110 MB. The refusal names the least memory that the job itself needs.
  use(R"(, "hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 2, "max_position_embeddings": 512,
         "num_key_value_heads": 4, "head_dim": 128)");
  options_.calib_samples = 24;
  options_.common.max_memory = "1M";
  const std::string message = error_of([&] { quantized(); });
  const int64_t least = std::stoll(message.substr(message.find("allow ") + 6));
  const auto first_task = [&](int64_t megabytes) {
    std::string task;
    options_.common.max_memory = fmt::format("{}M", megabytes);
    options_.common.progress = [&](const ProgressUpdate& update) {
      task = update.task;
      if (task == "quantizing" || task == "writing calibration text") throw Stopped();
    };
    EXPECT_THROW(quantized(), Stopped);
    return task;
  };
  EXPECT_EQ(first_task(least), "quantizing");
  EXPECT_EQ(first_task(1000), "writing calibration text");
}

TEST_F(OwnTextTest, TopsUpAShortFile) {
  use(R"(, "hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 1, "max_position_embeddings": 512)");
  options_.calib = data_;
  EXPECT_TRUE(writes());
  EXPECT_EQ(calibration()["tokens"].integer(), 41);
  EXPECT_THAT(report_.summary, HasSubstr("plus 3072 tokens of the model's own text"));
}

TEST_F(OwnTextTest, IsNotWrittenWithoutATokenizer) {
  use(R"(, "hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 1, "max_position_embeddings": 512)");
  options_.calib = write_windows(scratch_ / "same.jsonl", {std::vector<int32_t>(64, 7)});
  remove_path(source_ / "tokenizer.json");
  EXPECT_FALSE(writes());
  EXPECT_THAT(calibration()["why_not_own_text"].string(), HasSubstr("it has no tokenizer"));
}

TEST_F(OwnTextTest, GivesWayToTheBuiltInTextIfItRepeatsItself) {
  use("", [](TinyCheckpoint& model) {
    // Every token then has the same logits, of which one is far ahead.
    for (const char* name : {"model.embed_tokens.weight", "model.norm.weight"}) {
      TinyTensor& tensor = model.tensors.at(name);
      tensor = TinyTensor::of(std::vector<float>(tensor.values().size(), 500), tensor.shape, tensor.dtype);
    }
  });
  EXPECT_TRUE(writes());
  EXPECT_EQ(calibration()["source"].string(), "built-in text");
  EXPECT_EQ(calibration()["why_not_own_text"].string(), "that repeats itself");
}

TEST_F(OwnTextTest, AnUnfinishedRunKeepsItsTextWithoutTheCache) {
  writes();
  stop_halfway();
  remove_path(texts());
  has_written_ = false;
  EXPECT_GT(json_of(quantize(options_))["resumed_layers"].integer(), 0);
  EXPECT_FALSE(has_written_);
  EXPECT_TRUE(TinyCheckpoint::read(out_).tensors == output_.tensors);
}

// Earlier releases began every default run so.
TEST_F(OwnTextTest, ARunThatBeganOnTheBuiltInTextEndsOnIt) {
  use(R"(, "hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 2, "max_position_embeddings": 512)");
  options_.calib_length = 0;
  options_.calib = "builtin";
  stop_halfway();
  options_.calib = "";
  report_ = quantize(options_);
  EXPECT_EQ(json_of(report_)["resumed_layers"].integer(), 1);
  EXPECT_EQ(calibration()["why_not_own_text"].string(), "the run began without it");
}

TEST_F(OwnTextTest, ACacheThatCannotBeWrittenCostsOnlyAWarning) {
  scratch_.write("cache", "a file");
  EXPECT_TRUE(writes());
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("the model's own text could not be cached")));
}

TEST_F(OwnTextTest, IsRefusedWhereItCannotBeHad) {
  use(R"(, "max_position_embeddings": 20)");
  options_.calib_length = 0;
  EXPECT_THAT(refusal(), HasSubstr("cannot write text, since its context is too short"));
  remove_path(source_ / "tokenizer.json");
  EXPECT_THAT(refusal(), HasSubstr("it has no tokenizer"));
}

TEST_F(OwnTextTest, IsNotBegunIfTheJobCouldNotHoldIt) {
  options_.calib_samples = 200'000;
  options_.common.max_memory = "1G";
  EXPECT_THAT(refusal(), HasSubstr("this job needs"));
  EXPECT_FALSE(has_written_);
}

TEST_F(OwnTextTest, AQuarterOfTheOpeningsBeginAUsersTurn) {
  EXPECT_EQ(user_turn_opening(source_), "");
  write_file(source_ / "tokenizer_config.json", R"({"chat_template": [{"name": "default", "template":
      "Be kind.{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ '<stop>' if loop.last else '' }}{% endfor %}"}]})");
  EXPECT_EQ(user_turn_opening(source_), "<user>");
  write_file(source_ / "chat_template.jinja", "{% if %}");
  EXPECT_EQ(user_turn_opening(source_), "");
  write_file(source_ / "chat_template.jinja",
             "Be kind.{% for m in messages %}{{ '[INST]' if m.role == 'user' }}{{ m.content }}.{% endfor %}");
  const Tokenizer tokenizer = Tokenizer::load(source_);
  std::map<size_t, int> lengths;
  for (const Prompt& opening : draw_openings(tokenizer, user_turn_opening(source_), 264, 40, 0)) {
    EXPECT_EQ(opening.tokens.at(0), kBos);
    const std::vector<int32_t> rest(opening.tokens.begin() + 1, opening.tokens.end());
    ++lengths[rest.size()];
    if (rest.size() == 6) {
      EXPECT_EQ(rest, ids_of("[INST]"));
    }
  }
  EXPECT_EQ(lengths, (std::map<size_t, int>{{1, 10}, {6, 10}, {8, 20}}));
}

}  // namespace
}  // namespace tare
