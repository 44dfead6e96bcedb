// Token ids are compared with the tokenizers library's in tests/oracles. Here are the refusals and the limits.
#include "text/tokenizer.h"

#include <string>

#include "byte_tokenizer.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Tokenizer load(std::string_view changes = "{}") {
  const Scratch folder;
  write_byte_tokenizer(folder, changes);
  return Tokenizer::load(folder.folder());
}

std::string splitting_at(std::string_view pattern, std::string_view behavior = "Isolated") {
  return fmt::format(R"({{"pre_tokenizer": {{"type": "Split", "pattern": {{"Regex": {}}}, "behavior": "{}"}}}})",
                     dump_json(pattern), behavior);
}

std::string repeat(std::string_view unit, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += unit;
  return text;
}

TEST(Tokenizer, MergesByRankAndFindsAddedTokens) {
  EXPECT_THAT(load().encode("aaaaaaab<s>é"), ElementsAre(kAaaa, kAa, 'a', 'b', kBos, 0xC3, 0xA9));
  EXPECT_THAT(load().encode(""), ElementsAre());
}

TEST(Tokenizer, BosComesFromThePostProcessorAndIsNotEncoded) {
  EXPECT_EQ(load().bos(), std::nullopt);
  EXPECT_EQ(load(kAddsBos).bos(), kBos);
  EXPECT_EQ(load(kAddsBos).encode("xy"), ids_of("xy"));
  EXPECT_EQ(load(R"({"post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 7]}})").bos(), 7);
  EXPECT_EQ(load(R"({"post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [256]}},
                     "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<s>"}}]}})")
                .bos(),
            std::nullopt);
}

// Quadratic time in any of these would take many minutes.
TEST(Tokenizer, TakesMegabyteRuns) {
  constexpr int kRun = 1 << 20;
  EXPECT_EQ(load().encode(std::string(kRun, 'a')), std::vector(kRun / 4, kAaaa));
  EXPECT_EQ(load(splitting_at(R"(\s*[\r\n]+|\s+(?!\S)|\s+)")).encode(std::string(kRun, ' ') + "x").size(), kRun + 1);
  EXPECT_THAT(load(splitting_at("(?:b|c)+", "Removed")).encode(repeat("bc", kRun / 2) + "x"), ElementsAre('x'));
  EXPECT_EQ(load(R"({"normalizer": {"type": "NFD"}})").encode(repeat("\u0301\u0323", kRun / 4)).size(), kRun);
  const Tokenizer stripping = load(R"({"added_tokens": [{"content": " ", "lstrip": true, "rstrip": true}]})");
  EXPECT_EQ(stripping.encode(std::string(kRun, ' ')).size(), 1);
}

TEST(Tokenizer, EncodeFirstIsNotMisledByTheCut) {
  // Only its last character shows that this run is to be removed.
  const Tokenizer tokenizer = load(splitting_at("^b+c", "Removed"));
  EXPECT_EQ(tokenizer.encode_first(std::string(100'000, 'b') + "c" + repeat("é", 400'000), 3),
            std::vector({0xC3, 0xA9, 0xC3}));
  EXPECT_EQ(tokenizer.encode_first("xy", INT64_MAX), ids_of("xy"));
}

TEST(Tokenizer, EncodeFirstLeavesTheRestUnread) {
  const std::string text = std::string(1 << 20, 'x') + "\xFF";
  EXPECT_EQ(load().encode_first(text, 3), ids_of("xxx"));
  EXPECT_THAT(error_of([&] { load().encode(text); }), HasSubstr("not UTF-8"));
}

TEST(Tokenizer, NamesWhatItDoesNotSupport) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}, "normalizer": {"type": "Precompiled"}})", "Unigram"},
      {R"({"model": {"type": "WordPiece", "continuing_subword_prefix": "##"}})", "WordPiece"},
      {R"({"model": {"vocab": {}}})", "without merges"},
      {R"({"model": {"type": "BPE", "dropout": 0.1}})", "dropout"},
      {R"({"model": {"type": "BPE", "end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})", "[0]: the normalizer Nmt"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "the pre-tokenizer UnicodeScripts"},
      {R"({"post_processor": {"type": "Novel"}})", "the post-processor Novel"},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}],
           "special_tokens": {"x": {"ids": [1, 2]}}}})",
       "more than one token"},
      {splitting_at("[[:punct:]]"), "`[:punct:`"},
      {splitting_at("(?m:.)"), "`(?m`"},
      {splitting_at(R"(a\Kb)"), R"(`\K`)"},
      {splitting_at(R"(\xC3\xA9)"), R"(`\xC3`)"},
      {splitting_at("(a"), "cannot be compiled"},
      {splitting_at(std::string(20'000, 'a')), "a pattern of more than"},
      {fmt::format(R"({{"added_tokens": [{{"content": "{}"}}]}})", std::string(2000, 'a')), "added token of more than"},
  };
  for (const auto& [changes, name] : cases) {
    EXPECT_THAT(error_of([&] { load(changes); }),
                AllOf(HasSubstr("tokenizer.json"), HasSubstr(name), HasSubstr("input_ids")));
  }
}

TEST(Tokenizer, NamesThePlaceOfABrokenValue) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": null})", "model.vocab: it is missing"},
      {R"({"model": {"vocab": {"a": -1}, "merges": []}})", "model.vocab.a: it should be from 0"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a a"]}})", "model.merges[0]: `aa` is not in the vocabulary"},
      {R"({"model": {"vocab": {"a": 0}, "merges": [["a"]]}})", "model.merges[0]: it should be a pair"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": ""}})", "replacement: it should be one character"},
      {splitting_at("a", "Kept"), "pre_tokenizer.behavior"},
  };
  for (const auto& [changes, message] : cases) EXPECT_THAT(error_of([&] { load(changes); }), HasSubstr(message));
}

TEST(Tokenizer, StopsWhatWouldRunAway) {
  EXPECT_THAT(error_of([] { load(splitting_at("(b+)+$")).encode(std::string(60, 'b') + "x"); }),
              HasSubstr("too costly"));
  const std::string doubling = R"({"type": "Replace", "pattern": {"String": "b"}, "content": "bb"})";
  const Tokenizer growing = load(fmt::format(R"({{"normalizer": {{"type": "Sequence", "normalizers": [{}{}]}}}})",
                                             repeat(doubling + ",", 50), doubling));
  EXPECT_THAT(error_of([&] { growing.encode("b"); }), HasSubstr("times as long"));
}

TEST(Tokenizer, AMissingUnknownTokenFailsOnlyOnUse) {
  const Tokenizer tokenizer = load(R"({"model": {"vocab": {"a": 0}, "merges": [], "unk_token": "<unk>"}})");
  EXPECT_THAT(tokenizer.encode("a"), ElementsAre(0));
  EXPECT_THAT(error_of([&] { tokenizer.encode("b"); }), HasSubstr("model.unk_token"));
}

TEST(Tokenizer, SaysHowToGetAMissingFile) {
  const Scratch folder;
  const auto load_folder = [&] { Tokenizer::load(folder.folder()); };
  EXPECT_THAT(error_of(load_folder), AllOf(HasSubstr("no tokenizer.json"), HasSubstr("input_ids")));
  EXPECT_FALSE(Tokenizer::exists_in(folder.folder()));
  folder.write("tekken.json", "");
  EXPECT_THAT(error_of(load_folder), AllOf(HasSubstr("tekken.json"), HasSubstr("save_pretrained")));
  folder.write("vocab.json", "");
  EXPECT_THAT(error_of(load_folder), HasSubstr("without merges.txt"));
  EXPECT_FALSE(Tokenizer::exists_in(folder.folder()));
  folder.write("merges.txt", "");
  EXPECT_TRUE(Tokenizer::exists_in(folder.folder()));
}

std::string refusal_of(const std::vector<std::pair<std::string, std::string>>& files) {
  const Scratch folder;
  for (const auto& [name, contents] : files) folder.write(name, contents);
  return error_of([&] { Tokenizer::load(folder.folder()); });
}

// Each byte has its own value as its rank.
std::string byte_ranks() {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string lines;
  for (int byte = 0; byte < 256; ++byte) {
    lines += fmt::format("{}{}== {}\n", kDigits[byte / 4], kDigits[byte % 4 * 16], byte);
  }
  return lines;
}

TEST(Tokenizer, RefusesDamagedRanks) {
  for (const auto& [line, cause] : {std::pair<std::string, const char*>{"YWI=", "line 257: `YWI=` is not a token"},
                                    {"YW*= 256", "not a token in base64"},
                                    {"YWI= -1", "not a token in base64"},
                                    {"YWI= 99999999999", "not a token in base64"},
                                    {"YQ== 256", "has a rank already"},
                                    {"YWI= 25", "rank 25 is taken"},
                                    {"YWI= 300", "no token of rank 256"},
                                    {repeat("YWFh", 400) + " 256", "more than 1024 bytes"}}) {
    EXPECT_THAT(refusal_of({{"qwen.tiktoken", byte_ranks() + line}}),
                AllOf(HasSubstr("qwen.tiktoken"), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal_of({{"tiktoken.model", ""}}), HasSubstr("no token for the byte 0x00"));
}

TEST(Tokenizer, RefusesAVocabularyWhosePatternIsUnknown) {
  const std::pair<std::string, std::string> config{"tokenizer_config.json", R"({"tokenizer_class": "OddTokenizer"})"};
  EXPECT_THAT(refusal_of({{"tokenizer.model", byte_ranks()}}), HasSubstr("split pattern of these 256 tiktoken ranks"));
  EXPECT_THAT(refusal_of({{"tiktoken.model", byte_ranks()}, config}), HasSubstr("OddTokenizer"));
  EXPECT_THAT(refusal_of({{"vocab.json", "{}"}, {"merges.txt", "a b"}, config}), HasSubstr("OddTokenizer"));
}

TEST(Tokenizer, RefusesOtherDamagedVocabularies) {
  for (const char* contents : {"", "<html>", "\n\x0E\n\x05<un"}) {
    EXPECT_THAT(refusal_of({{"tokenizer.model", contents}}), HasSubstr("tokenizer.model: it is damaged"));
  }
  EXPECT_THAT(refusal_of({{"tokenizer.model", "version https://git-lfs.github.com/spec/v1\n"}}), HasSubstr("LFS"));
  EXPECT_THAT(
      refusal_of({{"vocab.json", R"({"a": 0})"}, {"merges.txt", "a b"}, {"config.json", R"({"model_type": "opt"})"}}),
      AllOf(HasSubstr("merges.txt"), HasSubstr("`b` is not in the vocabulary")));
  for (const auto& [config, cause] : {std::pair{R"({"added_tokens_decoder": {"x": {"content": "a"}}})", "no token id"},
                                      {R"({"add_bos_token": true, "bos_token": "<b>"})", "`<b>` is to start"}}) {
    EXPECT_THAT(refusal_of({{"qwen.tiktoken", byte_ranks()}, {"tokenizer_config.json", config}}), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace tare
