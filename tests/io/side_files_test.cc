#include "io/side_files.h"

#include <map>

#include "io/checksum.h"
#include "io/local_paths.h"
#include "support/scratch.h"

namespace tare {
namespace {

using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

class SideFileChoice : public testing::Test {
 protected:
  void keeps(const Files& files) {
    for (const auto& [name, contents] : files)
      kept_.push_back(scratch_.write(name, contents).lexically_relative(scratch_.folder()));
  }
  void keeps_each(std::initializer_list<const char*> names) {
    for (const char* name : names) keeps({{name, ""}});
  }
  void leaves(std::initializer_list<const char*> names) {
    for (const char* name : names) scratch_.write(name, "");
  }
  void check() const { EXPECT_THAT(list_side_files(scratch_.folder()), testing::UnorderedElementsAreArray(kept_)); }

  Scratch scratch_;
  std::vector<Path> kept_;
};

TEST_F(SideFileChoice, TakesWhatLoadersReadByName) {
  keeps_each({"config.json", "tokenizer.model.v3", "tekken.json", "spiece.model", "qwen.tiktoken", "vocab.txt",
              "chat_template.json", "additional_chat_templates/tools.jinja", "video_preprocessor_config.json",
              "sentence_bert_config.json", "modeling_x.py", "custom_generate/generate.py",
              "qformer_tokenizer/vocab.txt", "processor_config.json"});
  leaves({"token.txt", "train_config.json", "tokenizer_train.log", "tokenizer.model.bak", "vocab_notes.txt", "train.py",
          "trainer_state.json", "notes.md", ".env", "hf_quant_config.json", "model.safetensors", "pytorch_model.bin",
          "checkpoint-5/config.json", "additional_chat_templates/notes.txt", "custom_generate/test.py", "params.json"});
  check();
}

TEST_F(SideFileChoice, TakesTheTermsAndTheReadme) {
  keeps_each({"LICENSE", "license.txt", "LICENSE-MODEL", "LICENSE.DeepSeek", "MODEL_LICENSE", "Notice", "NOTICE.md",
              "THIRD_PARTY_NOTICES.md", "USE_POLICY.md", "USAGE_POLICY", "Tongyi Qianwen LICENSE AGREEMENT", "COPYING",
              "LICENSES/MIT.txt", "README.md", "README_zh-CN.md", "readme.txt"});
  leaves({"license_plates.txt", "LICENSE_KEY.txt", "licenses.csv", "license.key", "README_internal.md", "readme.py"});
  check();
}

TEST_F(SideFileChoice, FollowsCodeAndWhatItImports) {
  keeps({{"config.json", R"({"text_config": {"auto_map": {"AutoModel": "net.Net"}}, "train_file": "a.txt",
                             "custom_pipelines": {"task": {"impl": "pipe.Pipe"}}})"},
         {"tokenizer_config.json", R"({"auto_map": {"AutoTokenizer": ["a/b--tok.Tok", null]}, "vocab_file": "own.v"})"},
         {"net.py",
          "import os, helper as train\n"
          "from . import (first as one,\n  second)  # import train\n"
          "try: from .ops.fast import run\n"
          "except ImportError: print('import train', \"a.txt\")\n"
          "'''\n  from .quoted import x\n'''"},
         {"ops/fast.py", "from ..common import *; from .slow import run"},
         {"tok.py", "VOCAB_FILES_NAMES = {\n  'vocab_file': 'words.txt'}\nopen('token.txt')\nvocab = 'corpus.jsonl'"}});
  keeps_each({"pipe.py", "own.v", "helper.py", "first.py", "second.py", "quoted.py", "ops/__init__.py", "ops/slow.py",
              "common.py", "words.txt"});
  leaves({"train.py", "one.py", "a.txt", "ops/bench.py", "token.txt", "corpus.jsonl"});
  check();
}

TEST_F(SideFileChoice, FollowsTheModulesOfAnEmbeddingModel) {
  keeps({{"modules.json", R"([{"path": "", "type": "own.Stage"}, {"path": "1_Pooling"}, {"path": "./2_Dense/"},
                              {"path": "3_Dense"}, {"path": "4_Router"}, {"path": "5_Normalize"}])"},
         {"4_Router/router_config.json", R"({"types": {"query_0_Dense": "sentence_transformers.models.Dense"}})"}});
  keeps_each({"own.py", "1_Pooling/config.json", "2_Dense/model.safetensors", "3_Dense/pytorch_model.bin",
              "4_Router/query_0_Dense/model.safetensors"});
  leaves({"model.safetensors", "1_Pooling/train.log", "2_Dense/pytorch_model.bin", "eval/config.json"});
  check();
  for (const char* modules : {R"([{"path": "../other"}])", R"([{"path": "/other"}])"}) {
    scratch_.write("modules.json", modules);
    EXPECT_THAT(error_of([&] { list_side_files(scratch_.folder()); }), HasSubstr("a folder inside the model's"));
  }
}

TEST_F(SideFileChoice, TakesAnAdapterWholeOrNotAtAll) {
  keeps({{"config.json", R"({"vision_lora": {"r": 8}, "speech_lora": {"r": 8}, "audio_lora": {"r": 8}})"}});
  keeps_each({"vision-lora/adapter_config.json", "vision-lora/adapter_model.safetensors"});
  leaves({"adapter_config.json", "adapter_model.safetensors", "speech-lora/adapter_config.json",
          "audio-lora/adapter_model.safetensors", "mine/adapter_config.json", "mine/adapter_model.safetensors"});
  check();
}

std::string scrubbed(const Files& files, const std::string& name) {
  const Scratch scratch;
  for (const auto& [file, contents] : files) scratch.write(file, contents);
  const auto text = PathScrubber(scratch.folder(), list_side_files(scratch.folder())).rewritten(name);
  if (!text) return "unchanged";
  return name.ends_with(".json") ? dump_json(parse_json(*text, JsonSyntax::kStrict, name)) : *text;
}

TEST(LocalPaths, LeaveTheSettings) {
  const auto expect_change = [](const std::string& name, const std::string& before, const std::string& after) {
    EXPECT_EQ(scrubbed({{name, before}}, name), dump_json(parse_json(after, JsonSyntax::kStrict, "")));
  };
  for (const std::string origin : {"/home/me/run", "./run", "~/run", "outputs/run", "a/b/c", R"(C:\\me\\run)"}) {
    expect_change("config.json", R"({"a": {"_name_or_path": ")" + origin + "\"}}", R"({"a": {"_name_or_path": ""}})");
  }
  expect_change("config.json",
                R"({"_name_or_path": "/me/hub/models--a--b/snapshots/1f/", "tower": "/me/my models/clip",
                    "args": ["run --data=/me/a.txt"], "auto_map": {"A": "/me/run--net.Net", "B": "a/b--net.Net"}})",
                R"({"_name_or_path": "a/b", "tower": "clip", "args": ["run --data=a.txt"],
                    "auto_map": {"A": "net.Net", "B": "a/b--net.Net"}})");
  expect_change("tokenizer_config.json",
                R"({"tokenizer_file": "/me/tokenizer.json", "n": 1.50, "token": "hf_)" + std::string(34, 'x') + "\"}",
                R"({"n": 1.50})");
}

TEST(LocalPaths, GoWhereTheyAreRelativeAndTakeSecretsWithThem) {
  const std::string token = "hf_" + std::string(34, 'd');
  const std::string settings = R"({"train_file": "data/acme/rows.jsonl", "output_dir": "runs/7", "x": "$HOME/acme/t",
      "mm_vision_tower": "./acme/clip", "audio_tower": "openai/whisper-tiny", "chat_template": "/me/acme/t.jinja",
      "wandb_api_key": "0a1b", "login": ")";
  EXPECT_EQ(scrubbed({{"config.json", settings + token + "\"}"}}, "config.json"),
            dump_json(parse_json(R"({"train_file": "rows.jsonl", "output_dir": "7", "x": "t", "mm_vision_tower": "clip",
                           "audio_tower": "openai/whisper-tiny", "chat_template": "t.jinja"})",
                                 JsonSyntax::kStrict, "")));
  const std::string start = "---\ntags: [generated_from_trainer]\n---\n";
  EXPECT_EQ(scrubbed({{"README.md", start + "hub_token: " + token + "\nbase: ./acme/base\n- data/acme/rows.jsonl\n"}},
                     "README.md"),
            start + "hub_token: REMOVED\nbase: base\n- rows.jsonl\n");
}

TEST(LocalPaths, AreNotTokensLabelsOrNamesOnTheHub) {
  EXPECT_EQ(
      scrubbed({{"tokenizer_config.json", R"({"name_or_path": "Qwen/Qwen3-8B", "eos_token": "/a/b", "mode": "/think",
                        "chat_template": "see /usr/bin", "added_tokens_decoder": {"1": {"content": "/a/b"}},
                        "id2label": {"0": "/m/09x0r"}, "url": "https://a.example/b/c", "vocab_file": null})"}},
               "tokenizer_config.json"),
      "unchanged");
}

TEST(LocalPaths, LeaveTheReadmeButForItsExamples) {
  const Files files{{"config.json", R"({"_name_or_path": "/me/run"})"},
                    {"README.md",
                     "---\nbase_model: /me/base\n---\n[/me/base](https://huggingface.co//me/base), in /me/run.\n"
                     "docker run -v /data/models:/models /me/runner"}};
  EXPECT_EQ(scrubbed(files, "README.md"),
            "---\nbase_model: base\n---\n[base](base), in run.\ndocker run -v /data/models:/models /me/runner");
}

TEST(Checksum, IsCrc32FromPiecesInAnyOrder) {
  const Scratch scratch;
  const std::string digits = "123456789";
  const auto bytes = std::as_bytes(std::span(digits));
  EXPECT_EQ(checksum_share(bytes.subspan(4), 0) ^ checksum_share(bytes.first(4), 5), 0xCBF43926);
  EXPECT_EQ(checksum_of(File::open(scratch.write("million", std::string(1'000'000, 'a')))), 0xDC25BFBC);
}

}  // namespace
}  // namespace tare
