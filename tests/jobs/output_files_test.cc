// What goes into an output beside the weights, and what an overwrite may take.
#include <chrono>

#include "job_test.h"
#include "pipeline/resume/own_files.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class OutputFiles : public WideJobTest {
 protected:
  OutputFiles() { options_ = {.model = source_, .output = out_, .algo = "W4A16", .method = "max", .calib = "none"}; }

  // As a user would, some time after the run.
  void add_later(const Path& file) const {
    scratch_.write(file, "mine");
    std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) + std::chrono::seconds(1));
  }
};

TEST_F(OutputFiles, PrivateFilesAndLocalPathsStayBehind) {
  const std::string path = scratch_ / "run";
  model_.config["_name_or_path"] = path;
  model_.config["transformers_weights"] = "model.safetensors";
  model_.write(source_);
  for (const char* name : {"train.jsonl", ".env", "pool/notes.txt", "pool/config.json", "runs/0", "LICENSE"}) {
    scratch_.write(source_ / name, "{}");
  }
  scratch_.write(source_ / "modules.json", R"([{"path": "pool"}])");
  scratch_.write(source_ / "tokenizer_config.json", dump_json(Json(JsonObject{{"name_or_path", path}})));
  scratch_.write(source_ / "README.md", "Made from " + path);
  const Path converted = scratch_ / "converted";
  for (const Report& report :
       {quantize(options_), convert({.checkpoint = source_, .output = converted, .layout = "plain"})}) {
    EXPECT_EQ(dump_json(json_of(report)["copied_files"].json()),
              dump_json(Json(JsonArray{"LICENSE", "README_source.md", "modules.json", "pool/config.json",
                                       "tokenizer_config.json"})));
    EXPECT_EQ(dump_json(json_of(report)["skipped_files"].json()),
              dump_json(Json(JsonArray{".env", "pool/notes.txt", "runs", "train.jsonl"})));
  }
  for (const Path& output : {out_, converted}) {
    const auto files = repeatable_files_in(output);
    EXPECT_EQ(files.size(), 9 + files.count("hf_quant_config.json"));
    for (const auto& [name, contents] : files) EXPECT_EQ(contents.find(scratch_.folder()), std::string::npos) << name;
    EXPECT_THAT(read_file(output / "README.md", kMiB), Not(HasSubstr(scratch_.folder().native())));
    EXPECT_THAT(files.at("config.json"), Not(HasSubstr("transformers_weights")));
    EXPECT_EQ(dump_json(json_of(verify({.checkpoint = output, .against = source_}))["findings"].json()), "[]");
  }
  remove_path(out_ / "pool");
  EXPECT_FALSE(verify({.checkpoint = out_, .against = source_}).passed);
}

TEST_F(OutputFiles, AnAdapterBesideTheWeightsIsLeftWholeAndTold) {
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) scratch_.write(source_ / name, "{}");
  const Report report = quantize(options_);
  EXPECT_THAT(report.warnings, Contains(HasSubstr("the base model alone")));
  EXPECT_EQ(json_of(report)["skipped_files"].items().size(), 2);
  EXPECT_FALSE(path_exists(out_ / "adapter_config.json"));
}

TEST_F(OutputFiles, SwappedArgumentsCostNoModel) {
  quantize(options_);
  std::swap(options_.model, options_.output);
  for (const bool overwrite : {false, true}) {
    options_.overwrite = overwrite;
    EXPECT_THAT(refusal(), AllOf(HasSubstr("tare did not write"), Not(HasSubstr("--overwrite"))));
  }
}

TEST_F(OutputFiles, AnEditedReadmeOutlivesAnOverwrite) {
  scratch_.write(source_ / "README.md", "theirs");
  options_.shard_size = "50kB";
  quantize(options_);
  add_later(out_ / "README.md");
  options_.overwrite = true;
  EXPECT_THAT(quantize(options_).warnings, Contains(HasSubstr("README.md is not as tare wrote it")));
  EXPECT_EQ(read_file(out_ / "README.md", kKiB), "mine");
}

TEST_F(OutputFiles, OneWithoutAManifestIsKnownByItsReport) {
  for (const char* name : {"README.md", "vocab.txt"}) scratch_.write(source_ / name, "theirs");
  options_.shard_size = "50kB";
  quantize(options_);
  remove_path(out_ / kManifestFile);
  for (const char* name : {"README.md", "notes.txt"}) add_later(out_ / name);
  remove_path(source_ / "vocab.txt");
  options_.shard_size = "";
  EXPECT_THAT(refusal(), HasSubstr("--overwrite"));
  options_.overwrite = true;
  quantize(options_);
  EXPECT_FALSE(path_exists(out_ / "vocab.txt") || path_exists(out_ / "model.safetensors.index.json"));
  for (const char* name : {"README.md", "notes.txt"}) EXPECT_EQ(read_file(out_ / name, kKiB), "mine");

  remove_path(out_ / kManifestFile);
  for (const char* name : {"config.json", "model.safetensors"}) copy_contents(source_ / name, out_ / name);
  EXPECT_THAT(refusal(), HasSubstr("tare did not write"));
}

TEST_F(OutputFiles, AConversionWithoutAManifestIsKnownByItsHeadersUnlessItHoldsFloats) {
  options_.output = scratch_ / "first";
  options_.group_size = 128;
  quantize(options_);
  ConvertOptions options{.checkpoint = options_.output, .output = out_, .overwrite = true};
  for (const char* layout : {"compressed-tensors", "gptq", "awq", "plain"}) {
    options.layout = layout;
    convert(options);
    remove_path(out_ / kManifestFile);
    if (!path_exists(out_ / "notes.txt")) add_later(out_ / "notes.txt");
  }
  EXPECT_THAT(error_of([&] { convert(options); }), HasSubstr("tare did not write"));
  EXPECT_EQ(read_file(out_ / "notes.txt", kKiB), "mine");

  // The same tensors, in the order that the safetensors library gives them.
  TinyCheckpoint::read(options.checkpoint).write(out_);
  EXPECT_THAT(error_of([&] { convert(options); }), HasSubstr("tare did not write"));
}

}  // namespace
}  // namespace tare
