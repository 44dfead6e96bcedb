// SentencePiece's tokenizer.model, through its own library.
#include <fmt/format.h>
#include <sentencepiece_processor.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/lists.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_parts.h"

namespace tare {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

// These take the model's ids as they are, and start with BOS. Others, such as XGLM's, shift the ids or add more tokens.
constexpr auto kClassesWithBos = std::to_array<std::string_view>(
    {"", "LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer", "InternLM2Tokenizer", "BaichuanTokenizer"});

// normalizer_spec { add_dummy_prefix: false }. What is appended to a protocol buffer overrides what came before.
constexpr std::string_view kWithoutPrefix("\x1A\x02\x18\x00", 4);

void require_ok(const sentencepiece::util::Status& status, const Path& file) {
  if (status.ok()) return;
  throw Error({.file = file,
               .cause = fmt::format("it is damaged, or neither a SentencePiece model nor a tiktoken file ({})",
                                    printable(status.ToString(), 160)),
               .remedy = "get the file again"});
}

std::shared_ptr<const Processor> load(const Path& file, std::string_view contents) {
  auto processor = std::make_shared<Processor>();
  require_ok(processor->LoadFromSerializedProto(contents), file);
  return processor;
}

}  // namespace

TokenizerParts read_sentencepiece(const Path& file, const std::string& contents) {
  const auto model = load(file, contents);
  const TokenizerConfig config(file.parent_path());
  const std::string& name = config.tokenizer_class();
  const bool with_bos = contains(kClassesWithBos, name);
  if (!with_bos && name != "PreTrainedTokenizer" && name != "TokenizersBackend") {
    config.refuse_class(file, "how this SentencePiece model is used");
  }

  // The model may put a space before a text. Only a `legacy` tokenizer also puts one after each added token.
  const bool at_start = config["add_prefix_space"].boolean_or(true);
  const bool everywhere = at_start && config["legacy"].boolean_or(false);
  const auto later = everywhere ? model : load(file, contents + std::string(kWithoutPrefix));
  TokenizerParts parts;
  parts.model = [first = at_start ? model : later, later, file](Piece piece, std::vector<int32_t>& ids) {
    std::vector<int> found;
    require_ok((piece.starts_text ? first : later)->Encode(piece.text, &found), file);
    append(ids, found);
  };
  parts.vocabulary_bytes = [model] {
    TokenBytes bytes;
    for (int id = 0; id < model->GetPieceSize(); ++id) {
      if (!model->IsControl(id)) bytes.emplace(id, decode_sentencepiece(model->IdToPiece(id)));
    }
    return bytes;
  };

  ClassDefaults defaults{.add_bos_token = with_bos};
  for (const int id : {model->unk_id(), model->bos_id(), model->eos_id()}) {
    if (id >= 0) defaults.special_tokens.push_back(model->IdToPiece(id));
  }
  if (model->bos_id() >= 0) defaults.bos_token = model->IdToPiece(model->bos_id());
  config.complete(parts, defaults, [&](std::string_view token) {
    const int id = model->PieceToId(token);
    return model->IdToPiece(id) == token ? std::optional(id) : std::nullopt;
  });
  return parts;
}

}  // namespace tare
