#include "text/gguf_vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "text/bpe.h"
#include "text/chat/template_files.h"
#include "text/gguf_fidelity.h"
#include "text/gguf_tokenizer.h"
#include "text/stop_tokens.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

bool spells_byte(std::string_view text) { return text.size() == 6 && text.starts_with("<0x") && text.ends_with('>'); }

// Turns one tokenizer into keys.
class VocabularyWriter {
 public:
  VocabularyWriter(const Tokenizer& source, int64_t rows, std::vector<std::string>& warnings)
      : source_(source), parts_(source.parts()), byte_level_(is_byte_level(parts_)), rows_(rows), warnings_(warnings) {}

  JsonObject write(const Path& folder, const Field& config, const std::string& name) && {
    keys_.reserve(32);  // Growing would copy the long lists.
    list_tokens();
    keys_["general.name"] = name_in_keys(name);
    const TemplateFiles templates(folder);
    const bool has_bos = write_bos(templates, config);
    if (parts_.bpe) trace_ = parts_.bpe->trace_merges();
    if (byte_level_) {
      write_byte_level();
    } else {
      write_sentencepiece(has_bos && config["model_type"].string_or("").starts_with("gemma4"));
    }
    set("tokens", mapped<Json>(rows_, &ListedToken::text));
    set("token_type", mapped<Json>(rows_, [](const ListedToken& row) { return static_cast<int>(row.type); }));
    write_ends(templates, stop_tokens(folder, config, std::ssize(rows_)));
    for (const auto& [kind, text] : templates.sources) keys_[gguf_template_key(kind)] = text;
    return std::move(keys_);
  }

 private:
  void set(std::string_view name, Json value) { keys_[fmt::format("tokenizer.ggml.{}", name)] = std::move(value); }

  // llama.cpp cannot hold a text twice, an empty one, or one with a NUL. The later of two tokens keeps the text.
  void place(const ListedToken& token) {
    if (token.text.empty() || token.text.find('\0') != std::string::npos) return;
    if (const auto other = ids_.find(token.text); other != ids_.end()) rows_[other->second] = {};
    ids_.erase(rows_[token.id].text);
    ids_[token.text] = token.id;
    rows_[token.id] = token;
  }

  void list_tokens() {
    for (const ListedToken& token : parts_.bpe ? bpe_tokens() : parts_.pieces()) {
      if (token.id >= std::ssize(rows_)) {
        throw Error({.file = source_.file(),
                     .cause = fmt::format("it has a token with the id {}, but the embedding has only {} rows", token.id,
                                          rows_.size()),
                     .remedy = "take the tokenizer and the weights from the same model"});
      }
      if (!rows_[token.id].text.empty())
        refuse_gguf_tokenizer(source_, fmt::format("two tokens share id {}", token.id));
      place(token);
    }
    // An added token may lie beyond the embedding, as the image's placeholder does in Gemma 3 1B.
    for (ListedToken token : parts_.added) {
      if (token.id >= std::ssize(rows_)) continue;
      const ListedToken& old = rows_[token.id];
      // llama.cpp would print an added token's marks as they are, where merges give the same token with spaces.
      const bool is_marked = !byte_level_ && token.type == TokenType::kUserDefined && token.text.starts_with("▁");
      if (!old.text.empty() && (is_marked || old.type == TokenType::kUnknown)) continue;
      token.score = old.score;
      place(token);
    }
    for (int32_t id = 0; id < std::ssize(rows_); ++id) {
      if (!rows_[id].text.empty()) continue;
      std::string text = fmt::format("[PAD{}]", id);
      while (ids_.contains(text)) text += '_';
      place({text, id, TokenType::kUnused});
    }
  }

  // If the name says Phi-3, llama.cpp has added tokens take the white space after them, and it fails to load a file
  // that lacks one of that model's tokens. So the name says Phi-3 just when the tokenizer is like that.
  std::string name_in_keys(std::string name) const {
    const bool strips = std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>", "<|end|>"},
                                            [&](const char* token) { return ids_.contains(token); }) &&
                        parts_.encode("<|end|>\na") == parts_.encode("<|end|>a");
    if (strips) return find_phi3(name) ? name : name + " (Phi-3)";
    while (const std::optional<size_t> at = find_phi3(name)) name.insert(*at + 3, "_");
    return name;
  }

  std::vector<ListedToken> bpe_tokens() const {
    return mapped(parts_.bpe->vocabulary(), [&](const auto& token) {
      const bool is_byte = !byte_level_ && spells_byte(token.first);
      return ListedToken{token.first, token.second, is_byte ? TokenType::kByte : TokenType::kNormal};
    });
  }

  void write_merges() {
    JsonArray merges;
    for (const Bpe::Step& step : trace_.steps) {
      const auto is_kept = [&](int32_t id) { return parts_.bpe->find(rows_[id].text) == id; };
      if (!is_kept(step.left) || !is_kept(step.right) || !is_kept(step.id)) continue;
      merges.emplace_back(rows_[step.left].text + ' ' + rows_[step.right].text);
    }
    set("merges", std::move(merges));
  }

  // Takes the normal tokens that llama.cpp would form where the source does not, or the reverse.
  void judge_strays(std::vector<int32_t> strays) {
    std::erase_if(strays, [&](int32_t id) { return rows_[id].type != TokenType::kNormal; });
    if (strays.empty()) return;
    const std::string what = fmt::format("{} of its tokens, such as `{}`, are formed by other rules", strays.size(),
                                         printable(rows_[std::ranges::min(strays)].text, 40));
    if (strays.size() > parts_.bpe->vocabulary().size() / 100) refuse_gguf_tokenizer(source_, what);
    warnings_.push_back("llama.cpp tokenizes a few words differently from the source: " + what);
  }

  void write_byte_level() {
    const SplitStyle& style = choose_split_style(source_, warnings_);
    set("model", "gpt2");
    set("pre", style.name());
    write_merges();
    if (style.ignore_merges == parts_.bpe->ignores_merges()) return;
    std::vector<int32_t> strays = trace_.unreached;
    std::erase_if(strays, [&](int32_t id) { return !is_one_word(parts_, decode_byte_level(rows_[id].text)); });
    judge_strays(std::move(strays));
  }

  // Ollama reads Gemma 4's merges, and every other such model's scores. With "gemma4", llama.cpp always adds BOS.
  void write_sentencepiece(bool is_gemma4) {
    for (int byte = 0; byte < 256; ++byte) {
      const std::string text = fmt::format("<0x{:02X}>", byte);
      if (!ids_.contains(text)) refuse_gguf_tokenizer(source_, "it is not byte-level, and has no token " + text);
    }
    if (is_gemma4 && parts_.bpe) {
      set("model", "gemma4");
      return write_merges();
    }
    if (parts_.bpe) {
      for (ListedToken& row : rows_) row.score = -static_cast<double>(rows_.size());
      for (size_t rank = 0; rank < trace_.steps.size(); ++rank) {
        rows_[trace_.steps[rank].id].score = -static_cast<double>(rank);
      }
      judge_strays(trace_.unmerged_pairs);
    }
    set("model", "llama");
    set("scores", mapped<Json>(rows_, &ListedToken::score));
    const std::vector<int32_t> word = parts_.encode("a");
    const auto is_marked = [&](int32_t id) { return id < std::ssize(rows_) && rows_[id].text.starts_with("▁"); };
    if (std::ranges::none_of(word, is_marked)) set("add_space_prefix", false);
  }

  std::optional<int32_t> named(const TemplateFiles& templates, const char* key) const {
    const auto found = ids_.find(Json(templates.tokens).value(key, ""));
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  // A chat template may write a BOS that the tokenizer does not add. Returns whether there is one.
  bool write_bos(const TemplateFiles& templates, const Field& config) {
    if (parts_.bos && *parts_.bos >= std::ssize(rows_)) refuse_gguf_tokenizer(source_, "its BOS has no embedding");
    const int64_t stated = config["bos_token_id"].json().is_number_integer() ? config["bos_token_id"].integer() : -1;
    const int64_t bos = parts_.bos ? *parts_.bos : named(templates, "bos_token").value_or(stated);
    set("add_bos_token", parts_.bos.has_value());
    if (bos < 0 || bos >= std::ssize(rows_)) return false;
    set("bos_token_id", bos);
    return true;
  }

  void write_ends(const TemplateFiles& templates, std::vector<int32_t> ends) {
    const bool adds_eos = parts_.eos && *parts_.eos < std::ssize(rows_);
    if (const auto eos = adds_eos ? parts_.eos : named(templates, "eos_token")) {
      std::erase(ends, *eos);
      ends.insert(ends.begin(), *eos);
    }
    if (adds_eos) set("add_eos_token", true);
    if (ends.empty()) {
      warnings_.emplace_back("the model names no EOS token, so llama.cpp will guess one");
      return;
    }
    set("eos_token_id", ends[0]);
    if (ends.size() == 1) return;
    set("eos_token_ids", ends);  // Only Ollama reads this.

    const std::vector<int32_t> known = gguf_stop_tokens(Field(keys_, source_.file()));
    std::erase_if(ends, [&](int32_t id) { return contains(known, id); });
    if (!ends.empty()) set("eot_token_id", ends[0]);
    if (ends.size() > 1) set("eom_token_id", ends[1]);
    if (ends.size() > 2) {
      warnings_.push_back(
          fmt::format("llama.cpp has no key for {} of the model's EOS tokens, and will not stop at `{}`",
                      ends.size() - 2, printable(rows_[ends[2]].text, 40)));
    }
  }

  const Tokenizer& source_;
  const TokenizerParts& parts_;
  bool byte_level_;
  std::vector<ListedToken> rows_;
  StringMap<int32_t> ids_;
  Bpe::Trace trace_;
  JsonObject keys_;
  std::vector<std::string>& warnings_;
};

}  // namespace

Json gguf_tokenizer_keys(const Path& model_folder, const Field& config, int64_t rows, const std::string& name,
                         std::vector<std::string>& warnings) {
  if (!Tokenizer::exists_in(model_folder)) {
    warnings.emplace_back("the model has no tokenizer, so llama.cpp can give it only token ids");
    return JsonObject{{"general.name", name}, {"tokenizer.ggml.model", "none"}};
  }
  const Tokenizer source = Tokenizer::load(model_folder);
  const Field keys(VocabularyWriter(source, rows, warnings).write(model_folder, config, name), source.file());
  compare_with_gguf(source, keys, warnings);
  return keys.json();
}

}  // namespace tare
