// SentencePiece's tokenizer.model, through its own library.
#include <fmt/format.h>
#include <sentencepiece_processor.h>

#include <algorithm>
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

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes[0]);
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

// Returns the bytes of each field of a protocol buffer that has this number.
std::vector<std::string_view> proto_fields(std::string_view message, uint64_t number) {
  std::vector<std::string_view> fields;
  while (!message.empty()) {
    const uint64_t tag = take_varint(message);
    uint64_t size = tag % 8 == 1 ? 8 : 4;
    if (tag % 8 == 2) size = take_varint(message);
    if (tag % 8 == 0) {
      std::string_view rest = message;
      take_varint(rest);
      size = message.size() - rest.size();
    }
    if (tag / 8 == number) fields.push_back(message.substr(0, size));
    message.remove_prefix(std::min<uint64_t>(size, message.size()));
  }
  return fields;
}

// The library does not say which pieces are user-defined, so the types are read from its protocol buffer. Such a piece
// is found in the text as it is typed, with spaces.
std::vector<ListedToken> list_pieces(const Processor& model) {
  const std::string proto = model.serialized_model_proto();
  std::vector<ListedToken> pieces;
  for (const std::string_view message : proto_fields(proto, 1)) {
    const auto id = static_cast<int>(pieces.size());
    if (id == model.GetPieceSize()) break;
    ListedToken& piece = pieces.emplace_back(model.IdToPiece(id), id, TokenType::kNormal, model.GetScore(id));
    for (std::string_view type : proto_fields(message, 3)) piece.type = static_cast<TokenType>(take_varint(type));
    if (piece.type == TokenType::kUserDefined) piece.text = decode_sentencepiece(piece.text);
  }
  return pieces;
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
  parts.pieces = [model] { return list_pieces(*model); };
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
