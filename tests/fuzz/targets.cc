#include "targets.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/lists.h"
#include "eval/references.h"
#include "folder.h"
#include "graph/config/config.h"
#include "graph/inputs/image.h"
#include "graph/inputs/npy.h"
#include "graph/onnx/onnx_file.h"
#include "hub/client.h"
#include "hub/file_selection.h"
#include "hub/http.h"
#include "io/csv.h"
#include "io/local_paths.h"
#include "io/model_files.h"
#include "io/pasted_json.h"
#include "io/safetensors.h"
#include "io/side_files.h"
#include "io/text_file.h"
#include "io/yaml.h"
#include "layouts/basis_file.h"
#include "layouts/declaration.h"
#include "layouts/gguf/reader.h"
#include "layouts/packed_set.h"
#include "model/family.h"
#include "plan/recipe.h"
#include "text/data/tables.h"
#include "text/gguf_tokenizer.h"
#include "text/questions.h"
#include "text/tokenizer.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"
#include "text/windows.h"

namespace tare {
namespace {

constexpr const char* kFile = "input";
constexpr const char* kText = " It's the  cafe\u0301 of 2024!\n\n<s>\u00C9t\u00E9 \u4E2D\u6587\t\U0001F600 aab ";
constexpr const char* kModule = "model.layers.0.self_attn.q_proj";

// What tare writes of a value, it must read back as the same.
void require_round_trip(const Json& value) {
  const std::string text = dump_json(value);
  try {
    expect(dump_json(parse_json(dump_json(value, 2), JsonSyntax::kLenient, kFile)) == text);
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

void require_whole(const Array& array) {
  expect(std::ssize(array.bytes) * 8 == element_count(array.shape) * dtype_bits(array.dtype));
}

void use_tokenizer(const Path& folder) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  expect(is_utf8(tokenizer.detokenizer().text(tokenizer.encode(kText))));
}

void json(const std::string& input) { require_round_trip(parse_json(input, JsonSyntax::kLenient, kFile)); }

void pasted_json(const std::string& input) {
  parse_pasted_json(without_fences(without_table_pipes(read_pasted_text(as_file(input, kFile), kMiB))), kFile);
}

void yaml(const std::string& input) { dump_json(parse_yaml(decode_text(kFile, input), kFile).json()); }

void text(const std::string& input) {
  std::string decoded = decode_text(kFile, input);
  unify_line_ends(decoded);
  expect(is_utf8(decoded) && decoded.find('\r') == std::string::npos);
}

void csv(const std::string& input) {
  for (const CsvRow& row : parse_csv(input, kFile, 6)) expect(!row.cells.empty() && row.line >= row.number);
}

void safetensors(const std::string& input) {
  for (const StoredTensor& tensor : read_header(File::open(as_file(input, kFile)))) {
    expect(tensor.offset > 0 && tensor.offset + tensor.info.bytes() <= std::ssize(input));
  }
}

// It also opens the model and reads every tensor.
void gguf(const std::string& input) {
  const Path path = as_file(input, "input.gguf");
  const GgufFiles files = read_gguf(path);
  for (const GgufTensor& tensor : files.tensors)
    expect(tensor.offset > 0 && tensor.offset + tensor.bytes() <= std::ssize(input));
  const Checkpoint checkpoint = open_gguf(path, files);
  Buffer buffer;
  for (const TensorInfo& tensor : checkpoint.weights->tensors())
    checkpoint.weights->read_bytes(tensor.name, 0, buffer.resize(tensor.bytes()));
}

void embedded(const std::string& input) {
  const EmbeddedSample sample(as_file(input, kFile), {.width = 2, .deep_layers = 1}, 100, 3);
  const auto tokens = std::ssize(sample.ids());
  Buffer buffer;
  expect(sample.read_embeddings(tokens, buffer).size() == 2 * tokens && std::ranges::max(sample.ids()) < 100);
  if (sample.deep_layers() > 0) expect(sample.read_deep_inputs(0, tokens, buffer).rows == tokens);
  for (int64_t axis = 0; axis < sample.axes(); ++axis) expect(sample.position(axis, tokens - 1) >= 0);
}

// A basis that is read must be safe to apply.
void basis(const std::string& input) {
  constexpr int64_t kSize = 8;
  const LinearBasis read = BasisFile(as_file(input, kFile)).read("linear", kSize, kSize);
  std::vector<float> values(kSize * kSize);
  read.change_columns({values.data(), kSize, kSize});
  read.change_rows({values.data(), kSize, kSize});
}

void npy(const std::string& input) {
  if (input.find("|O") == std::string::npos) return require_whole(parse_npy(input, kFile));
  for (const auto& [name, array] : parse_npy_dict(input, kFile)) require_whole(array);
}

// Only a long file is parsed field by field, so a long doc_string follows the input.
void onnx_file(const std::string& input) {
  constexpr size_t kPadding = 1 << 14;
  read_onnx(as_file(input + std::string("\x32\x80\x80\x01") + std::string(kPadding, ' '), kFile));
}

void pickle(const std::string& input) {
  for (const auto& [name, array] : unpickle_arrays(input, kFile)) require_whole(array);
}

void image(const std::string& input) {
  const Image picture = decode_image(input, kFile);
  expect(std::ssize(picture.rgb) == picture.height * picture.width * 3);
  resize_image(picture, 3, 5);
}

// A page of the list of files, its Link header, the index of weights and the answer about a revision. Nothing is sent.
void hub(const std::string& input) {
  const Path folder = as_files(input, {"page", "link", kWeightsIndexFile, "revision"});
  const auto part = [&](const char* name) { return is_file(folder / name) ? read_file(folder / name, kMiB) : ""; };
  next_page("https://hub.invalid/api/models/acme/tiny/tree/main", part("link"));
  HubListing listing;
  add_listed_files(kFile, part("page"), listing);
  for (const HubFile& file : select_other_files(kFile, listing, folder))
    expect(is_inner_name(file.name) && file.size >= 0);
  select_first_files(kFile, listing);
  expect(is_hash(read_commit(kFile, part("revision"))));
}

// Configs and code name other files, and lose their local paths.
void side_files(const std::string& input) {
  const Path folder = as_files(input, {"config.json", "net.py", "modules.json", "tokenizer_config.json", "README.md"});
  const std::vector<Path> files = list_side_files(folder);
  PathScrubber scrubber(folder, files);
  for (const Path& file : files) {
    expect(is_inner_name(file.native()));
    scrubber.rewritten(file);
  }
}

void tokenizer(const std::string& input) {
  use_tokenizer(as_files(input, {"tokenizer.json", "tokenizer_config.json"}));
}

void vocabulary(const std::string& input) {
  use_tokenizer(as_files(input, {"tokenizer_config.json", "tiktoken.model", "vocab.json", "merges.txt",
                                 "added_tokens.json", "special_tokens_map.json"}));
}

// The input is the keys as JSON, since few changes to a GGUF file's bytes would get past its container.
void gguf_vocabulary(const std::string& input) {
  const Field keys(parse_json(input, JsonSyntax::kLenient, kFile), kFile);
  const TokenizerParts parts = read_gguf_tokenizer(keys);
  const size_t tokens = vocabulary_key(keys, "tokens").json().size();
  std::vector<int32_t> ids = parts.encode(kText);
  expect(is_utf8(Detokenizer(parts.vocabulary_bytes()).text(ids)));
  append(ids, gguf_stop_tokens(keys));
  expect(std::ranges::all_of(ids, [&](int32_t id) { return static_cast<size_t>(id) < tokens; }));
  gguf_special_token(keys, "bos");
}

void regex(const std::string& input) {
  std::string joined;
  read_pattern(Field(JsonObject{{"Regex", decode_text(kFile, input)}}, kFile))
      .partition(kText, [&](std::string_view part, bool /*is_match*/) {
        expect(is_utf8(part));
        joined += part;
      });
  expect(joined == kText);
}

// The extension counts as much as the content.
void data_file(const std::string& input) {
  constexpr auto kNames = std::to_array<std::string_view>({"data", "data.json", "data.jsonl", "data.txt", "data.csv"});
  const Path file = as_file(input, kNames[input.size() % kNames.size()]);
  if (ArrowRecords::reads(file)) return;  // Those are Arrow's to parse, in another process.
  check_records(
      {.file = file, .samples = 1, .length = 2, .seed = 0, .choice = {.column = input.size() % 7 == 0 ? "text" : ""}});
}

void mmlu(const std::string& input) {
  const Path folder = as_files(input, {"anatomy_test.csv", "anatomy_dev.csv", "virology_test.csv", "virology_dev.csv"});
  read_mmlu({.data = folder, .samples = 2, .shots = 1, .harness_style = input.size() % 2 == 0});
}

void gsm8k(const std::string& input) {
  const QuestionSet set = read_gsm8k({as_files(input, {"test.jsonl", "train.jsonl"}), 2, 1});
  for (const Question& question : set.questions) mark_number(question.prompt, question.key);
}

void references(const std::string& input) {
  const Path path = as_file(input, kFile);
  const ReferenceTable table = read_references(path);
  table.guess("acme/Tiny-FP8");
  table.keys_like("tiny");
  with_reference_row(path, table.models.empty() ? "acme/tiny" : table.models[0].key, {{"accuracy", 50.0}});
}

void recipe(const std::string& input) {
  const Path path = as_file(input, kFile);
  for (const Pattern& pattern : read_recipe(path, nullptr).listed_exclude) pattern.matches(kModule);
  read_recipe(path, find_scheme("W4A16_AWQ"));
}

void model_config(const std::string& input) {
  const Model model = declare_model(Field(parse_json(input, JsonSyntax::kLenient, kFile), kFile));
  model.draft_inventory();
  for (const Parameter& parameter : model.inventory().parameters) {
    expect(std::ranges::all_of(parameter.shape, [](int64_t axis) { return axis > 0; }));
    element_count(parameter.shape);
  }
}

void quant_config(const std::string& input) {
  if (const auto declaration = read_declaration(Field(parse_json(input, JsonSyntax::kLenient, kFile), kFile))) {
    for (const SchemeGroup& group : declaration->groups) describe(group.scheme);
    GroupFinder(*declaration).find(kModule);
  }
}

// The state that bitsandbytes stores beside 256 codes with nested scales. It alone gives the linear its size.
void quant_state(const std::string& input) {
  TensorSet tensors(kFile);
  const auto add = [&](const char* ending, DType dtype, Shape shape, const std::string& stored = "") {
    tensors.add({std::string(kModule) + ".weight" + ending, dtype, std::move(shape), kFile},
                [stored](int64_t offset, std::span<std::byte> bytes) {
                  std::ranges::fill(bytes, std::byte{0x3C});
                  if (!stored.empty()) stored.copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), offset);
                });
  };
  add("", DType::kU8, {128, 1});
  add(".absmax", DType::kU8, {4});
  add(".quant_map", DType::kF32, {16});
  add(".nested_absmax", DType::kF32, {1});
  add(".nested_quant_map", DType::kF32, {256});
  add(".quant_state.bitsandbytes__nf4", DType::kU8, {std::ssize(input)}, input);
  const Field config(JsonObject{{"quant_method", "bitsandbytes"}}, kFile);
  Declaration declaration = read_declaration(config).value_or(Declaration());
  const PackedSet packed = take_packed(declaration, {}, DType::kF32, tensors, throw_error);
  const PackedLinear& linear = *packed.linears.at(kModule);
  Buffer floats;
  expect(linear.read_floats({0, linear.matrix.rows}, DType::kF32, floats).size() <= 256);
}

// The config, then perhaps a form feed and a setting from the command line.
void build_config(const std::string& input) {
  const size_t end = input.find('\f');
  std::vector<std::string> settings;
  if (end != std::string::npos) settings.push_back(input.substr(end + 1));
  read_build_config(as_file(input.substr(0, end), kFile), settings);
}

constexpr auto kTargets = std::to_array<FuzzTarget>({
    {"basis", basis},
    {"build_config", build_config},
    {"csv", csv},
    {"data_file", data_file},
    {"embedded", embedded},
    {"gguf_vocabulary", gguf_vocabulary},
    {"gguf", gguf},
    {"gsm8k", gsm8k},
    {"hub", hub},
    {"image", image},
    {"json", json},
    {"mmlu", mmlu},
    {"model_config", model_config},
    {"npy", npy},
    {"onnx", onnx_file},
    {"pasted_json", pasted_json},
    {"pickle", pickle},
    {"quant_config", quant_config},
    {"quant_state", quant_state},
    {"recipe", recipe},
    {"references", references},
    {"regex", regex},
    {"safetensors", safetensors},
    {"side_files", side_files},
    {"text", text},
    {"tokenizer", tokenizer},
    {"vocabulary", vocabulary},
    {"yaml", yaml},
});

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

}  // namespace tare
