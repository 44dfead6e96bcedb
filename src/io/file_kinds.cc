#include "io/file_kinds.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/strings.h"
#include "io/safetensors.h"

namespace tare {
namespace {

// transformers, vLLM and sentence-transformers read these.
constexpr auto kSettings = std::to_array<std::string_view>(
    {kConfigFile, "generation_config.json", "tokenizer_config.json", "preprocessor_config.json",
     "processor_config.json", "video_preprocessor_config.json", "audio_tokenizer_config.json", "decision_config.json",
     "joint_head_config.json", kModulesFile, "config_sentence_transformers.json", "router_config.json",
     "cnn_config.json", "lstm_config.json", "wordembedding_config.json", "whitespacetokenizer_config.json",
     "phrasetokenizer_config.json"});
// The first rows are every name in the VOCAB_FILES_NAMES of transformers 5.21.
constexpr auto kTokenizerFiles = std::to_array<std::string_view>({"bpe.codes",
                                                                  "byte_maps.json",
                                                                  "dict.txt",
                                                                  "emoji.json",
                                                                  "entity_vocab.json",
                                                                  "merges.txt",
                                                                  "normalizer.json",
                                                                  "prophetnet.tokenizer",
                                                                  "sentencepiece.bpe.model",
                                                                  "sentencepiece.model",
                                                                  "source.spm",
                                                                  "spiece.model",
                                                                  "spm.model",
                                                                  "spm_char.model",
                                                                  "target.spm",
                                                                  "target_vocab.json",
                                                                  "tokenizer.json",
                                                                  "tokenizer.model",
                                                                  "vocab-src.json",
                                                                  "vocab-tgt.json",
                                                                  "vocab.json",
                                                                  "vocab.txt",
                                                                  "word_pronunciation.json",
                                                                  "word_shape.json",
                                                                  "added_tokens.json",
                                                                  "special_tokens_map.json",
                                                                  "tiktoken.model",
                                                                  "tekken.json",
                                                                  "chat_template.jinja",
                                                                  "chat_template.json"});
constexpr auto kCodePrefixes = std::to_array<std::string_view>({"modeling_", "configuration_", "tokenization_"});

constexpr auto kProseKinds = std::to_array<std::string_view>({"md", "markdown", "txt", "rst", "pdf", "html", "docx"});
constexpr auto kFileKinds = std::to_array<std::string_view>(
    {"arrow", "bak",     "bin",  "ckpt",  "csv", "dat",  "engine", "env",   "ggml",        "gguf", "gz",      "h5",
     "ipynb", "jinja",   "json", "jsonl", "key", "lic",  "log",    "model", "msgpack",     "nemo", "npy",     "npz",
     "onnx",  "parquet", "pb",   "pem",   "pkl", "pt",   "pth",    "py",    "safetensors", "sh",   "tar",     "tflite",
     "tgz",   "toml",    "tsv",  "xlsx",  "xz",  "yaml", "yml",    "zip",   "zst",         "7z",   "axmodel", "bz2"});
constexpr auto kLegalWords =
    std::to_array<std::string_view>({"license", "licence", "licenses", "licences", "copying", "copyright", "notice",
                                     "notices", "patents", "eula", "unlicense"});
constexpr auto kLegalEndings = std::to_array<std::string_view>(
    {"use policy", "usage policy", "terms of use", "third party notices", "model license", "license agreement"});
constexpr auto kSecretWords =
    std::to_array<std::string_view>({"key", "keys", "token", "secret", "private", "internal", "notes"});

bool has_ends(std::string_view name, std::string_view start, std::string_view end) {
  return name.starts_with(start) && name.ends_with(end);
}

std::string extension_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? "" : lower_case(name.substr(dot + 1));
}

// Splits a document's name into words, without an extension such as .md.
std::vector<std::string> words_of(std::string_view name) {
  std::string text(contains(kProseKinds, extension_of(name)) ? name.substr(0, name.rfind('.')) : name);
  std::ranges::replace_if(text, [](char c) { return c == '_' || c == '-' || c == '.'; }, ' ');
  return mapped<std::string>(split(text, ' '));
}

// Matches Mistral's names, such as tokenizer.model.v3, tokenizer.model.v7m1 and tekken_240911.json.
bool is_versioned_tokenizer(std::string_view name) {
  const auto has_version = [&](std::string_view start, std::string_view end) {
    return has_ends(name, start, end) && name.size() > start.size() + end.size() &&
           name.find_first_not_of("0123456789mv", start.size()) >= name.size() - end.size();
  };
  return has_version("tokenizer.model.", "") || has_version("tekken_", ".json");
}

bool is_in_capitals(std::string_view word) {
  return std::ranges::none_of(word, [](char c) { return c >= 'a' && c <= 'z'; });
}

bool is_legal(std::string_view name) {
  if (contains(kFileKinds, extension_of(name)) && !name.ends_with(".MODEL")) return false;
  const std::vector<std::string> words = words_of(name);
  std::string phrase;
  bool is_titled = false;
  for (const std::string& word : words) {
    const std::string lower = lower_case(word);
    if (contains(kSecretWords, lower)) return false;
    // Among other words, "license" needs a capital, which tells LICENSE-MODEL from license_plates.txt. Words such as
    // "notice" also begin letters and memos, so they count only in a name that is all capitals.
    const bool stands_out =
        lower.starts_with("licen") ? word[0] != lower[0] : std::ranges::all_of(words, is_in_capitals);
    is_titled = is_titled || (contains(kLegalWords, lower) && (words.size() == 1 || stands_out));
    phrase += " " + lower;
  }
  return is_titled || std::ranges::any_of(kLegalEndings, [&](std::string_view end) {
           return phrase.ends_with(" " + std::string(end));
         });
}

}  // namespace

bool is_settings_file(std::string_view name) {
  const bool is_transformer_module =
      has_ends(name, "sentence_", "_config.json") &&
      (name.find("bert") != std::string_view::npos || name.starts_with("sentence_xlnet"));
  return contains(kSettings, name) || is_transformer_module;
}

bool is_loader_file(std::string_view name) {
  return is_settings_file(name) || contains(kTokenizerFiles, name) || is_versioned_tokenizer(name) ||
         (name.ends_with(".tiktoken") && !name.starts_with('.'));
}

bool is_model_code(std::string_view name) {
  return name == "modeling.py" ||
         std::ranges::any_of(kCodePrefixes, [&](std::string_view start) { return has_ends(name, start, ".py"); });
}

bool is_readme(std::string_view name) {
  if (name == kSourceCard) return true;
  const std::vector<std::string> words = words_of(name);
  const auto is_language = [](const std::string& word) { return word.size() == 2; };
  return !words.empty() && lower_case(words[0]) == "readme" && !name.ends_with(".py") && !name.ends_with(".sh") &&
         std::ranges::all_of(std::span(words).subspan(1), is_language);
}

bool is_document(std::string_view name) { return !name.starts_with('.') && (is_readme(name) || is_legal(name)); }

bool is_safetensors_part(std::string_view name) {
  return name == kSingleWeightsFile || name == kWeightsIndexFile ||
         (has_ends(name, "model-", ".safetensors") && name.find("-of-") != std::string_view::npos);
}

bool is_pickled_part(std::string_view name) {
  return has_ends(name, "pytorch_model", ".bin") || name == "pytorch_model.bin.index.json";
}

bool is_adapter_part(std::string_view name) {
  return name == kAdapterConfigFile || name == kAdapterWeightsFile || name == "adapter_model.bin";
}

bool ends_like_a_file(std::string_view name) {
  const std::string extension = extension_of(name);
  return contains(kFileKinds, extension) || contains(kProseKinds, extension);
}

bool ends_with_any(std::string_view text, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return text.ends_with(ending); });
}

bool has_any_part(std::string_view text, std::span<const std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

}  // namespace tare
