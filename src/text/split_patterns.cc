#include "text/split_patterns.h"

#include <fmt/format.h>

#include "base/strings.h"

namespace tare {
namespace {

constexpr std::string_view kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr std::string_view kBeforeWord = R"([^\r\n\p{L}\p{N}]?)";
constexpr std::string_view kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kSigns = R"([^\s\p{L}\p{N}]+[\r\n]*)";
constexpr std::string_view kSignsAndSlash = R"([^\s\p{L}\p{N}]+[\r\n/]*)";

// These are the letters that had a case in the version of Unicode that DeepSeek used.
constexpr const char* kDeepSeekLetters =
    R"(\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF\u0370-\u0373)"
    R"(\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F)"
    R"(\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77)"
    R"(\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D)"
    R"(\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC)"
    R"(\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D)"
    R"(\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2)"
    R"(\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06)"
    R"(\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\x{10400}-\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-\x{104FB})"
    R"(\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)";

std::string pattern_of(std::string_view words, int digits, std::string_view signs = kSigns) {
  return fmt::format(R"({}|\p{{N}}{{1,{}}}| ?{}|{})", words, digits, signs, kSpaces);
}

std::string plain_words(std::string_view letter = R"(\p{L})") {
  return fmt::format("{}|{}{}+", kContraction, kBeforeWord, letter);
}

struct LetterCases {
  std::string_view upper;
  std::string_view lower;
};

// A capital after a small letter starts a word.
std::string cased_words(const LetterCases& cases, bool with_contraction = true) {
  const std::string ending = with_contraction ? fmt::format("{}?", kContraction) : "";
  return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}", kBeforeWord, cases.upper, cases.lower, ending);
}

std::string caseless_words(std::string_view letter) {
  return fmt::format("{}{}+{}?", kBeforeWord, letter, kContraction);
}

std::vector<SplitStyle> list_split_styles() {
  constexpr LetterCases kUnicode{R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"};
  constexpr LetterCases kWithoutHan{R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])",
                                    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])"};
  constexpr LetterCases kAscii{R"([\p{L}&&[^a-z]])", R"([\p{L}&&[^A-Z]])"};
  const std::string gpt2 = R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const std::string gpt4o = pattern_of(cased_words(kUnicode), 3, kSignsAndSlash);
  const std::string ideographs = R"(\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\x{20000}-\x{2EBEF}\x{2F800}-\x{2FA1F})";
  const std::string hanzi = R"([\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+)";
  const std::string bloom = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
  const auto deepseek2 = [&](const char* digits) -> SplitPatterns {
    return {R"([\r\n])", kDeepSeekLetters, R"(\s?[!-/:-~！-／：-～‘-‟\u3000-。]+)", R"(\s+\z)", hanzi, digits};
  };
  const auto deepseek3 = [](const char* signs) -> SplitPatterns {
    return {R"(\p{N}{1,3})", R"([\u4E00-\u9FA5\u3040-\u30FF]+)",
            fmt::format(R"([!-/:-@\[-`{{-~][A-Za-z]+|[^\r\n\p{{L}}{0}]?[\p{{L}}\p{{M}}]+| ?[{0}]+[\r\n]*|{1})", signs,
                        kSpaces)};
  };
  return {
      {"gpt-2 phi-2 mpt olmo jais exaone4 mellum gigachat a.x-4.0 trillion granite-docling", {gpt2}},
      {"smollm starcoder refact command-r codeshell exaone minerva-7b", {R"(\p{N})", gpt2}},
      {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral lfm2 midm-2.0", {pattern_of(plain_words(), 3)}, {}, true},
      {"dbrx smaug-bpe glm4 chatglm-bpe", {pattern_of(plain_words(), 3)}},
      {"qwen2 deepseek-r1-qwen hunyuan stablelm2 megrez kormo solar-open grok-2 bailingmoe bailingmoe2 llada-moe",
       {pattern_of(plain_words(), 1)}},
      {"qwen35", {pattern_of(plain_words(R"([\p{L}\p{M}])"), 1, R"([^\s\p{L}\p{M}\p{N}]+[\r\n]*)")}},
      {"seed-coder", {pattern_of(plain_words(), 1, R"([^\s\p{L}\p{N}]+)")}},
      {"gpt-4o llama4 minimax-m2 kanana2", {gpt4o}, {pattern_of(cased_words(kAscii), 3, kSignsAndSlash)}},
      {"tekken",
       {pattern_of(cased_words(kUnicode, false), 1, kSignsAndSlash)},
       {pattern_of(cased_words(kAscii, false), 1, kSignsAndSlash)},
       true},
      {"tiny_aya",
       {R"(\d{1,3}(?=(?:\d{3})*\b))", gpt4o},
       {R"(\P{N}*+\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\P{N}+)",
        pattern_of(caseless_words(R"([\p{L}\p{M}])"), 3, kSignsAndSlash)}},
      {"kimi-k2",
       {pattern_of(R"(\p{Han}+|)" + cased_words(kWithoutHan), 3)},
       {pattern_of("[" + ideographs + "]+|" + caseless_words(R"([\p{L}&&[^)" + ideographs + "]]"), 3)}},
      {"deepseek-v3 hunyuan-dense joyai-llm", deepseek3(R"(\p{P}\p{S})"), deepseek3(R"(\p{P}[\p{S}&&[^~]])")},
      {"deepseek-llm", deepseek2(R"(\p{N})"), deepseek2(R"(\p{N}+)")},
      {"deepseek-coder", {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", hanzi, R"(\p{N})"}},
      {"falcon", {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
      {"bloom poro-chat gpt3-finnish", {bloom}},
      {"viking", {bloom, R"(\p{N})"}},
      {"default", {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

}  // namespace

PreTokenizer byte_level_words(const SplitPatterns& patterns, const Path& file, bool add_prefix_space) {
  JsonArray steps;
  for (const std::string& pattern : patterns) {
    steps.emplace_back(JsonObject{{"type", "Split"}, {"pattern", JsonObject{{"Regex", pattern}}}});
  }
  steps.emplace_back(
      JsonObject{{"type", "ByteLevel"}, {"add_prefix_space", add_prefix_space}, {"use_regex", patterns.empty()}});
  return PreTokenizer(Field(JsonObject{{"type", "Sequence"}, {"pretokenizers", steps}}, file));
}

const std::vector<SplitStyle>& split_styles() {
  static const std::vector<SplitStyle> kStyles = list_split_styles();
  return kStyles;
}

const SplitStyle* find_split_style(std::string_view name) {
  for (const SplitStyle& style : split_styles()) {
    if (contains(split(style.names, ' '), name)) return &style;
  }
  return nullptr;
}

}  // namespace tare
