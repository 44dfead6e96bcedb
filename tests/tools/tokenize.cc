// Shows the oracle tests what tare's tokenizer does. Each form prints one JSON object.
//
//   tare_tokenize MODEL_FOLDER TEXTS.json                 a list of strings -> `bos`, and `ids` for each
//   tare_tokenize MODEL_FOLDER decode IDS.json            lists of ids -> `texts`
//   tare_tokenize MODEL_FOLDER DATA SAMPLES LENGTH        data -> its first `windows`
//   tare_tokenize MODEL_FOLDER DATA SAMPLES LENGTH SEED   data -> `windows` drawn from all of it
#include <fmt/format.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "io/field.h"
#include "text/tokenizer.h"
#include "text/windows.h"

namespace tare {
namespace {

Json encode_texts(const Path& folder, const Path& texts) {
  const Tokenizer tokenizer = Tokenizer::load(folder);
  JsonArray ids;
  for (const Field& text : Field::read(texts).items()) ids.emplace_back(tokenizer.encode(text.string()));
  const std::optional<int32_t> bos = tokenizer.bos();
  return JsonObject{{"bos", bos ? Json(*bos) : Json()}, {"ids", ids}};
}

Json decode_ids(const Path& folder, const Path& lists) {
  const Detokenizer detokenizer = Tokenizer::load(folder).detokenizer();
  JsonArray texts;
  for (const Field& list : Field::read(lists).items()) {
    std::string bytes;
    std::string text;
    for (const Field& id : list.items()) {
      bytes += detokenizer.bytes(std::vector{static_cast<int32_t>(id.integer())});
      text += take_characters(bytes, false);
    }
    texts.emplace_back(text + take_characters(bytes, true));
  }
  return JsonObject{{"texts", texts}};
}

Json cut_windows(const Path& folder, const Path& data, int64_t samples, int64_t length, std::optional<uint64_t> seed) {
  const WindowRequest request{
      .file = data, .samples = samples, .length = length, .vocabulary = INT32_MAX, .seed = seed};
  return JsonObject{{"windows", load_windows(request, folder).windows}};
}

}  // namespace
}  // namespace tare

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 3 && args[1] == "decode") {
    fmt::println("{}", tare::dump_json(tare::decode_ids(args[0], args[2])));
    return 0;
  }
  if (args.size() != 2 && args.size() != 4 && args.size() != 5) {
    fmt::println(stderr,
                 "usage: tare_tokenize MODEL_FOLDER (TEXTS.json | decode IDS.json | DATA SAMPLES LENGTH [SEED])");
    return 2;
  }
  const tare::Json result =
      args.size() == 2 ? tare::encode_texts(args[0], args[1])
                       : tare::cut_windows(args[0], args[1], std::stoll(args[2]), std::stoll(args[3]),
                                           args.size() == 5 ? std::optional(std::stoull(args[4])) : std::nullopt);
  fmt::println("{}", tare::dump_json(result));
  return 0;
} catch (const tare::Error& error) {
  fmt::println(stderr, "error: {}", error.what());
  return static_cast<int>(error.problem().fault);
}
