#include "text/windows.h"

#include <unistd.h>

#include <array>
#include <string>

#include "base/sizes.h"
#include "byte_tokenizer.h"

namespace tare {
namespace {

using namespace std::string_view_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string repeated(std::string_view part, int64_t times) {
  std::string text;
  for (int64_t i = 0; i < times; ++i) text += part;
  return text;
}

class LoadWindows : public testing::Test {
 protected:
  LoadWindows() { write_byte_tokenizer(folder_); }

  Windows load(const Path& name, std::string_view contents) {
    request_.file = folder_.write(name, contents);
    return load_windows(request_, folder_.folder());
  }

  // The windows as text with bars between them, and ^ for BOS.
  std::string shown(const Path& name, std::string_view contents) {
    std::string text;
    for (const auto& window : load(name, contents).windows) {
      if (!text.empty()) text += '|';
      for (const int32_t id : window) text += id == kBos ? '^' : static_cast<char>(id);
    }
    return text;
  }

  std::string refusal(const Path& name, std::string_view contents) {
    return error_of([&] { load(name, contents); });
  }

  Scratch folder_;
  WindowRequest request_{.samples = 100, .length = 4, .vocabulary = 259};
};

TEST_F(LoadWindows, CutsPlainTextIntoConsecutiveWindows) {
  EXPECT_EQ(shown("d.txt", "0123456789"), "0123|4567|89");
  EXPECT_EQ(shown("d.txt", "012345678"), "0123|4567");
  EXPECT_EQ(shown("d.txt", " \n01\n\n"), " \n01|\n\n");
  request_.samples = 2;
  const Windows windows = load("d.txt", "0123456789");
  EXPECT_THAT(windows.windows, ElementsAre(ids_of("0123"), ids_of("4567")));
  EXPECT_EQ(windows.tokens(), 8);
  EXPECT_EQ(windows.source, folder_ / "d.txt");
  EXPECT_FALSE(windows.starts_with_bos);
}

TEST_F(LoadWindows, StartsEachWindowWithOneBos) {
  write_byte_tokenizer(folder_, kAddsBos);
  EXPECT_EQ(shown("d.txt", "0123456"), "^012|^345|^6");
  EXPECT_EQ(shown("d.txt", "012345"), "^012|^345");
  EXPECT_TRUE(load("d.txt", "0123456").starts_with_bos);
  EXPECT_EQ(shown("d.jsonl", R"({"text": "<s>0123"})"), "^012|^3");
  EXPECT_EQ(shown("d.jsonl", R"({"input_ids": [48, 49]})"), "01");
  EXPECT_FALSE(load("d.jsonl", "{\"input_ids\": [48, 49]}\n{\"text\": \"01\"}").starts_with_bos);
}

TEST_F(LoadWindows, UsesTheBuiltinTextWithoutAFile) {
  for (const BuiltinText which : {BuiltinText::kCalibration, BuiltinText::kEvaluation}) {
    request_.builtin = which;
    request_.file.reset();
    const Windows windows = load_windows(request_, folder_.folder());
    EXPECT_EQ(windows.source, "built-in text");
    EXPECT_EQ(windows.tokens(), 400);
    EXPECT_EQ(windows.windows, load("d.txt", builtin_text(which)).windows);
  }
}

TEST_F(LoadWindows, TakesByteOrderMarksAndCrlf) {
  EXPECT_EQ(shown("d.txt", "\uFEFF01\r\n2"), "01\n2");
  EXPECT_EQ(shown("d.txt", "\xFF\xFEx\0y\0"sv), "xy");
}

TEST_F(LoadWindows, ReadsRecordsInEveryShapeUnderEveryName) {
  for (const char* name : {"d.jsonl", "d.JSON", "d.txt", "d"}) {
    for (const char* contents : {
             "{\"text\": \"01]\\\"45\"}\n\n  \n{\"text\": \" \"}\n{\"id\": 1, \"text\": \"xy\"}\n",
             "\uFEFF{\"text\": \"01]\\\"45\"}\r\n\uFEFF{\"input_ids\": [120, 121], \"text\": \"no\"}",
             R"([{"text": "01]\"45"}, {"input_ids": [120, 121]}])",
             "[\n  \"01]\\\"45\",\n  \"xy\",\n]\n",
             "{\n  \"text\": \"01]\\\"45\"\n}\n{\n  \"text\": \"xy\"\n}\n",
         }) {
      EXPECT_EQ(shown(name, contents), "01]\"|45|xy") << name << ": " << contents;
    }
  }
}

TEST_F(LoadWindows, TakesTextThatOnlyStartsLikeJsonAsText) {
  request_.length = 100;
  for (const char* text : {"[1] Smith, 1990\n[2] Jones [ed.]", "[INST] hello [/INST]", "{{Infobox}}\nprose", "[note]",
                           "{\"k\": 1}\nis an object,\nin JSON", R"(["Well," he went on] [sic])", "\"One.\"\n\"Two.\"",
                           "[ never closed", "{ int x; }"}) {
    EXPECT_EQ(shown("d.txt", text), text);
  }
}

TEST_F(LoadWindows, NeverTakesBrokenRecordsAsText) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{\"text\": \"01\"}\n\n{\"text\": \"01\n", "line 3: not valid JSON"},
      {"{\"text\": \"01\"}\nprose\nprose\nprose", "line 2: not valid JSON"},
      {"My data\n{\"text\": \"01\"}\n{\"text\": \"01\"}", "line 1: not valid JSON"},
      {"{'text': '01'}\n{'text': '01'}", "line 1: not valid JSON"},
      {"[{\"text\": \"01\"},\n{\"text\": \"01\"}", "line 2: not valid JSON: the array is not closed"},
      {"[{\"text\": \"01\"}\n{\"text\": \"01\"}]", "line 2: not valid JSON: a comma is missing"},
      {"{\"text\": \"01\"}\n" + std::string(200, '['), "line 2: its JSON is nested"},
      {"[1, 2]\n[3, 4]", "line 1: a record should be an object"},
      {"{\"text\": 5}", "line 1: text: it should be a string"},
      {"[\"01\",\n {\"body\": \"01\", \"text\": null}]", "line 2, record 2: the record has neither"},
      {R"({"question": "01", "answer": "23"})", "its keys are question, answer"},
  };
  for (const char* name : {"d.jsonl", "d.txt"}) {
    for (const auto& [contents, place] : cases) {
      EXPECT_THAT(refusal(name, contents), AllOf(HasSubstr(name), HasSubstr(place)));
    }
  }
  EXPECT_THAT(refusal("d.jsonl", "Only prose."), AllOf(HasSubstr("line 1"), HasSubstr(".txt")));
}

TEST_F(LoadWindows, SaysHowToApplyAChatTemplate) {
  for (const char* contents : {R"({"messages": [{"role": "user", "content": "hi"}]})", R"({"conversations": []})",
                               R"([{"role": "user", "content": "hi"}])", R"([[{"role": "user", "content": "hi"}]])"}) {
    EXPECT_THAT(refusal("d.jsonl", contents), AllOf(HasSubstr("line 1"), HasSubstr("apply_chat_template")));
  }
}

TEST_F(LoadWindows, StopsReadingRecordsOnceItHasEnough) {
  request_.samples = 2;
  EXPECT_EQ(shown("d.jsonl", "{\"text\": \"0123456789\"}\nbroken"), "0123|4567");
}

TEST_F(LoadWindows, InputIdsNeedNoTokenizer) {
  remove_path(folder_ / "tokenizer.json");
  EXPECT_EQ(shown("d.jsonl", R"({"input_ids": [48, 49, 50, 51, 52, 53]})"), "0123|45");
  EXPECT_THAT(refusal("d.txt", "0123"), HasSubstr("no tokenizer.json"));
}

TEST_F(LoadWindows, LeavesOutPadding) {
  EXPECT_EQ(shown("d.jsonl", R"({"input_ids": [0, 48, 49, 0], "attention_mask": [0, 1, 1, 0]})"), "01");
  EXPECT_THAT(refusal("d.jsonl", R"({"input_ids": [48, 49], "attention_mask": [1]})"), HasSubstr("attention_mask"));
}

TEST_F(LoadWindows, ChecksIdsAgainstTheVocabulary) {
  request_.vocabulary = 50;
  EXPECT_EQ(shown("d.txt", "01"), "01");
  EXPECT_THAT(refusal("d.txt", "012"), AllOf(HasSubstr("tokenizer.json"), HasSubstr("the token 50")));
  EXPECT_THAT(refusal("d.jsonl", R"({"input_ids": [49, 50]})"), HasSubstr("line 1: input_ids[1]: the token 50"));
  EXPECT_THAT(refusal("d.jsonl", R"({"input_ids": [-100, 1]})"), HasSubstr("the token -100"));
  EXPECT_THAT(refusal("d.jsonl", R"({"input_ids": [1.5, 1]})"), HasSubstr("a whole number"));
}

TEST_F(LoadWindows, RefusesDataWithoutSamples) {
  EXPECT_THAT(refusal("d.txt", ""), HasSubstr("it is empty"));
  EXPECT_THAT(refusal("d.jsonl", " \n\u00A0\t"), HasSubstr("only white space"));
  EXPECT_THAT(refusal("d.txt", "x"), HasSubstr("no sample of at least 2 tokens"));
  EXPECT_THAT(refusal("d.json", "[]"), HasSubstr("no sample"));
  EXPECT_THAT(refusal("d.jsonl", R"({"text": ""})"), HasSubstr("no sample"));
}

TEST_F(LoadWindows, RefusesTablesAndArchives) {
  EXPECT_THAT(refusal("d.CSV", "id,text\n1,hello\n"), AllOf(HasSubstr("tables (.csv)"), HasSubstr("to_json")));
  EXPECT_THAT(refusal("d.parquet", "PAR1"), HasSubstr("tables (.parquet)"));
  EXPECT_THAT(refusal("d.jsonl.gz", "\x1F\x8B"), HasSubstr("unpack"));
}

TEST_F(LoadWindows, RefusesWhatIsPastALimit) {
  EXPECT_THAT(refusal("d.jsonl", fmt::format(R"({{"text": "{}"}})", std::string(16 * kMiB, 'x'))),
              HasSubstr("line 1: the record is larger"));
  EXPECT_THAT(refusal("d.txt", std::string(17 * kMiB, ' ') + "01"), HasSubstr("over 16 MiB of white space"));
  request_.length = 1;
  EXPECT_THAT(refusal("d.txt", "0123"), HasSubstr("at least 2"));
}

// The rest of each file is a hole, whose zero bytes would be refused.
TEST_F(LoadWindows, ReadsOnlyTheStartOfAHugeFile) {
  request_.samples = 2;
  for (const auto& [start, part] : {std::pair("", "0123"),
                                    {"", "{\"text\": \"0123\"}\n"},
                                    {"", "{\n\"input_ids\": [48, 49, 50, 51]\n}\n"},
                                    {"[", R"({"text": "0123"},)"},
                                    {"[\n", "  \"0123\",\n"}}) {
    request_.file = folder_.write("d", start + repeated(part, 100'000));
    File::open_to_write(*request_.file).resize(10 * kGiB);
    EXPECT_THAT(load_windows(request_, folder_.folder()).windows, ElementsAre(ids_of("0123"), ids_of("0123"))) << part;
  }
}

TEST_F(LoadWindows, ReadsAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  constexpr std::string_view kRecords = R"(["012", "xy"])";
  ASSERT_EQ(::write(ends[1], kRecords.data(), kRecords.size()), std::ssize(kRecords));
  ::close(ends[1]);
  request_.file = fmt::format("/dev/fd/{}", ends[0]);
  EXPECT_THAT(load_windows(request_, folder_.folder()).windows, ElementsAre(ids_of("012"), ids_of("xy")));
  ::close(ends[0]);
}

TEST_F(LoadWindows, KeepsItsPlaceFarIntoAFile) {
  constexpr int64_t kRecords = 40'000;
  request_.samples = kRecords + 1;
  const std::string lines = repeated("{\"input_ids\": [48, 49]}\r\n", kRecords);
  EXPECT_EQ(shown("d", lines + "\"xy\""), repeated("01|", kRecords) + "xy");
  EXPECT_THAT(refusal("d", lines + "{"), HasSubstr("line 40001: not valid JSON"));
  EXPECT_THAT(refusal("d", lines + "\"caf\xE9\""), HasSubstr("line 40001: the byte 0xE9"));
  const std::string items = "[" + repeated("{\"input_ids\": [48, 49]},\n", kRecords - 1);
  EXPECT_EQ(shown("d", items + "\"xy\"]\n"), repeated("01|", kRecords - 1) + "xy");
  EXPECT_THAT(refusal("d", items + "\"xy\"]\n[\"01\"]"), HasSubstr("line 40001: not valid JSON: more follows"));
}

// With each shift, the pieces that a long string is parsed in end at another place in its escapes.
TEST_F(LoadWindows, ALongStringGivesTheTokensOfItsText) {
  request_.length = 1 << 20;
  constexpr std::string_view kEscaped = R"(\uD83D\ude00é\\u\"\u00e9)";
  for (size_t shift = 0; shift < kEscaped.size(); ++shift) {
    const std::string start(shift, 'x');
    const std::string quoted = '"' + start + repeated(kEscaped, 3000) + '"';
    const std::string record = shift % 2 == 0 ? quoted : fmt::format(R"({{"id": {0}, "text": {0}}})", quoted);
    EXPECT_TRUE(shown("d.jsonl", record) == start + repeated("😀é\\u\"é", 3000)) << shift;
  }
}

TEST_F(LoadWindows, ReadsLongRecordsLikeShortOnes) {
  request_.samples = 2;
  const std::string text = repeated("0123", 100'000);
  for (const std::string& contents : {"{\n\"text\": \"" + text + "\"\n}", "[\"" + text + R"(", "xy"])"}) {
    EXPECT_EQ(shown("d", contents), "0123|0123");
  }
  EXPECT_EQ(shown("d", R"({"text": ")" + text + R"(", "input_ids": [120, 121]})"), "xy");
  EXPECT_EQ(shown("d", R"({"text": ")" + text + R"(", "text": "xy"})"), "xy");
  EXPECT_THAT(refusal("d", R"({"text": "\q)" + text + "\"}"), HasSubstr("line 1: not valid JSON"));
  EXPECT_THAT(refusal("d", R"({"text": ")" + text + "\" 1}"), HasSubstr("line 1: not valid JSON"));

  const std::string padding = repeated("0, ", 30'000);
  const auto padded = [&](std::string_view ids) {
    return fmt::format(R"({{"input_ids": [{0}{1}], "attention_mask": [{0}1, 1]}})", padding, ids);
  };
  EXPECT_EQ(shown("d", padded("48, 49")), "01");
  EXPECT_THAT(refusal("d", padded("48, 999")), HasSubstr("line 1: input_ids[30001]: the token 999"));
  EXPECT_THAT(refusal("d", padded("48")), HasSubstr("30002 entries, but input_ids has 30001"));
  EXPECT_THAT(refusal("d", padded("48 49")), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal("d", padded("48, 49,")), HasSubstr("not valid JSON"));
}

TEST_F(LoadWindows, TakesTheLargestRequest) {
  request_.samples = request_.length = INT64_MAX;
  EXPECT_EQ(shown("d.txt", "0123456789"), "0123456789");
}

}  // namespace
}  // namespace tare
