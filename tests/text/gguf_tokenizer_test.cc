// Token ids are compared with llama.cpp's in tests/oracles. Here are damaged keys, and the oddities of a vocabulary.
#include "text/gguf_tokenizer.h"

#include <cmath>
#include <string>

#include "byte_tokenizer.h"
#include "text/gguf_vocabulary.h"

namespace tare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The changes' names lack "tokenizer.ggml.".
Field gguf_keys(const JsonObject& changes = {}) {
  JsonObject named{{"model", "gpt2"},
                   {"pre", "gpt-2"},
                   {"tokens", JsonArray{"a", "b", "ab", "<|end|>", "<x>"}},
                   {"token_type", JsonArray{1, 1, 1, 1, 4}},
                   {"merges", JsonArray{"a b"}}};
  for (const auto& [name, value] : changes) named[name] = value;
  JsonObject keys;
  for (const auto& [name, value] : named) keys["tokenizer.ggml." + name] = value;
  return {keys, "model.gguf"};
}

TEST(GgufTokenizer, RefusesDamagedAndUnknownKeys) {
  EXPECT_THAT(read_gguf_tokenizer(gguf_keys()).encode("aab<x><|end|>"), ElementsAre(0, 2, 4, 3));
  const std::vector<std::pair<JsonObject, std::string>> cases{
      {{{"model", "none"}}, "it has no tokenizer"},
      {{{"model", "bert"}}, "the tokenizer model `bert` is not supported"},
      {{{"pre", "new"}}, "the pre-tokenizer `new` is not supported"},
      {{{"tokens", "a"}}, "should be a list"},
      {{{"tokens", JsonArray{1}}}, "a list of strings"},
      {{{"tokens", JsonArray{"a", "a"}}}, "is listed twice"},
      {{{"tokens", JsonArray{"\xC3"}}}, "is not UTF-8"},
      {{{"tokens", JsonArray{std::string(1025, 'a')}}}, "more than 1024 bytes"},
      {{{"token_type", JsonArray{1}}}, "1 values for 5 tokens"},
      {{{"merges", JsonArray{"b a"}}}, "`b a` does not join two tokens"},
      {{{"merges", JsonArray{""}}}, "does not join two tokens"},
      {{{"model", "llama"}, {"scores", JsonArray{0.0}}}, "1 values for 5 tokens"},
      {{{"model", "llama"}, {"scores", JsonArray(5, std::nan(""))}}, "NaN"},
  };
  for (const auto& [changes, cause] : cases) {
    EXPECT_THAT(error_of([&] { read_gguf_tokenizer(gguf_keys(changes)); }), HasSubstr(cause));
  }
}

TEST(GgufTokenizer, StopsAtKeysAndKnownSpellings) {
  EXPECT_THAT(gguf_stop_tokens(gguf_keys({{"eos_token_id", 1}, {"eot_token_id", 99}})), ElementsAre(1, 3));
  const JsonArray harmony{"<|end|>", "<|return|>", "<|call|>", "a", "[PAD]"};
  EXPECT_THAT(gguf_stop_tokens(gguf_keys({{"tokens", harmony}})), ElementsAre(1, 2, 4));
}

// The tokens are the bytes, one and two marks for a space, and two added ones.
Field written_keys(int64_t rows, std::string_view model_type = "llama") {
  JsonObject vocabulary{{"\u2581", 256}, {"\u2581\u2581", 257}};
  for (int byte = 0; byte < 256; ++byte) vocabulary.emplace_back(fmt::format("<0x{:02X}>", byte), byte);
  const JsonObject model{{"vocab", vocabulary}, {"merges", JsonArray{"\u2581 \u2581"}}, {"byte_fallback", true}};
  const Scratch folder;
  write_byte_tokenizer(folder, fmt::format(R"({{"model": {},
      "normalizer": {{"type": "Replace", "pattern": {{"String": " "}}, "content": "\u2581"}},
      "added_tokens": [{{"content": "[PAD260]"}}, {{"content": "<y>", "special": true}}]}})",
                                           dump_json(model)));
  const Field config(JsonObject{{"model_type", model_type}, {"bos_token_id", 1}, {"eos_token_id", 2}}, "config.json");
  std::vector<std::string> warnings;
  const Field keys(gguf_tokenizer_keys(folder.folder(), config, rows, "name", warnings), "model.gguf");
  EXPECT_THAT(warnings, ElementsAre());
  return keys;
}

TEST(GgufVocabulary, GivesEachRowOneTokenOfItsOwn) {
  const auto last = [](const Field& keys, const char* name) {
    const Field key = vocabulary_key(keys, name);
    const Json& all = key.json();
    return dump_json(JsonArray(all.begin() + 258, all.end()));
  };
  EXPECT_EQ(last(written_keys(261), "tokens"), dump_json(JsonArray{"[PAD260]", "<y>", "[PAD260]_"}));
  EXPECT_EQ(last(written_keys(261), "token_type"), dump_json(JsonArray{4, 3, 5}));
  EXPECT_EQ(last(written_keys(259), "tokens"), dump_json(JsonArray{"[PAD260]"}));
}

TEST(GgufVocabulary, OnlyGemma4KeepsItsMerges) {
  EXPECT_TRUE(vocabulary_key(written_keys(260), "scores").json().back().is_number_float());
  const Field gemma = written_keys(260, "gemma4_text");
  EXPECT_EQ(vocabulary_key(gemma, "model").string(), "gemma4");
  EXPECT_THAT(read_gguf_tokenizer(gemma).encode("   \n"), ElementsAre(257, 256, '\n'));
}

}  // namespace
}  // namespace tare
