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
      {"[\"01\",\n {\"body\": \"01\"}]", "line 2, record 2: the record has no text"},
      {"[\"01\",,\"23\"]", "line 1: not valid JSON"},
      {R"({"title": "01", "body": "23"})", "its keys are title, body"},
  };
  for (const char* name : {"d.jsonl", "d.txt"}) {
    for (const auto& [contents, place] : cases) {
      EXPECT_THAT(refusal(name, contents), AllOf(HasSubstr(name), HasSubstr(place)));
    }
  }
  EXPECT_THAT(refusal("d.jsonl", "Only prose."), AllOf(HasSubstr("line 1"), HasSubstr(".txt")));
}

TEST_F(LoadWindows, SkipsAndCountsEmptyRecords) {
  const Windows windows = load("d.jsonl", R"(null
{}
{"text": NaN}
{"text": null, "id": 3}
{"text": "01", "loss": -Infinity}
{"messages": []}
" ")");
  EXPECT_THAT(windows.windows, ElementsAre(ids_of("01")));
  EXPECT_EQ(windows.skipped_records, 6);
  EXPECT_THAT(windows.warnings, ElementsAre(HasSubstr("6 empty records")));
}

TEST_F(LoadWindows, SkipsAFewRecordsOfAnotherForm) {
  const Windows windows = load("d.jsonl", "{\"error\": 429}\n\"01\"\n\"23\"");
  EXPECT_EQ(windows.skipped_records, 1);
  EXPECT_THAT(windows.warnings, ElementsAre(HasSubstr("1 record of another form, such as line 1 of d.jsonl")));
}

TEST_F(LoadWindows, ReadsTheColumnThatIsNamed) {
  request_.choice.column = "body";
  EXPECT_EQ(shown("d.jsonl", R"({"text": "no", "body": "01"}
{"body": [50, 51]}
{"body": null}
{"error": 429}
{"body": "{\"text\": \"45\"}"}
{"body": {"text": "67"}})"),
            "01|23|45|67");
  EXPECT_THAT(refusal("d.jsonl", R"({"text": "01"})"),
              AllOf(HasSubstr("no sample in body"), HasSubstr("--calib-column")));
  EXPECT_THAT(refusal("d.jsonl", R"({"body": 5})"), HasSubstr("line 1: body"));
  EXPECT_THAT(refusal("d.txt", "0123"), HasSubstr("no columns"));
}

TEST_F(LoadWindows, ReadsCsvAsSpreadsheetsSaveIt) {
  request_.length = 100;
  for (const char* contents : {"id,text\n1,\"a,\"\"b\"\"\nc\"\n2,\n3,5\" disk",
                               "\uFEFFsep=;\r\nText ;id\r\n\"a,\"\"b\"\"\r\nc\";1\r\n;\r\n5\" disk;3\r\n",
                               "text\tid\n\"a,\"\"b\"\"\nc\"\t1\n\n5\" disk\n"}) {
    EXPECT_EQ(shown("d.CSV", contents), "a,\"b\"\nc|5\" disk") << contents;
  }
  EXPECT_EQ(shown("d.tsv", "text\none, two\n"), "one, two");
  EXPECT_EQ(shown("d.csv", "input_ids\n\"[48, 49]\"\n"), "01");
  EXPECT_THAT(refusal("d.csv", "text\none, two\n"), HasSubstr("row 2: it has 2 cells, but the header has 1"));
  EXPECT_THAT(refusal("d.csv", "text\n" + repeated("\"a\nb\"\n", 50) + "\"c\n"),
              HasSubstr("row 52 (line 102): a quote"));
}

TEST_F(LoadWindows, TakesAFoldersSplit) {
  const auto shown_of = [&](const DataChoice& choice) {
    request_.file = folder_ / "data";
    request_.choice = choice;
    std::string text;
    for (const auto& window : load_windows(request_, folder_.folder()).windows)
      text.append(window.begin(), window.end());
    return text;
  };
  make_folders(folder_ / "data/more");
  folder_.write("data/README.md", "no");
  folder_.write("data/.hidden.txt", "no");
  folder_.write("data/train-00000-of-00002.jsonl", "\"01\"");
  folder_.write("data/train-00001-of-00002.csv", "text\n23");
  folder_.write("data/test.txt", "45");
  EXPECT_EQ(shown_of({}), "0123");
  EXPECT_EQ(shown_of({.is_for_evaluation = true}), "45");
  EXPECT_EQ(shown_of({.split = "test"}), "45");
  EXPECT_THAT(error_of([&] { shown_of({.split = "other"}); }), HasSubstr("--calib-split one of test, train"));
  folder_.write("data/notes.md", "no");
  folder_.write("data/more/app.jsonl.1", "\"67\"");
  folder_.write("data/more/app.log-20260101", "89");
  folder_.write("data/more/app.png", "no");
  EXPECT_EQ(shown_of({}), "67890123");
  EXPECT_THAT(load_windows(request_, folder_.folder()).warnings, ElementsAre(HasSubstr("left out 1 file")));
}

class DrawWindows : public LoadWindows {
 protected:
  DrawWindows() { request_.seed = 0; }

  // Each record is its number, in four digits.
  static std::string numbered(int count, std::string_view form = "\"{:04}\"\n") {
    std::string text;
    for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(form), i % 10'000, i / 10'000);
    return text;
  }
};

TEST_F(DrawWindows, CoverAllOfALongFileEvenly) {
  request_.samples = 400;
  request_.length = 5;
  // The fifth character tells which quarter of the file a window is from.
  for (const auto& [name, form] : {std::pair("d.jsonl", "\"{:04}{}\"\n"), {"d.txt", "{:04}{}\n"}}) {
    std::array<int, 4> quarters{};
    const Windows windows = load(name, numbered(40'000, form));
    for (const auto& window : windows.windows) {
      const auto end = std::ranges::find(window, '\n');
      if (end != window.begin()) ++quarters.at(*(end - 1) - '0');
    }
    EXPECT_EQ(windows.windows.size(), 400);
    EXPECT_THAT(quarters, testing::Each(AllOf(testing::Gt(55), testing::Lt(130)))) << name;
  }
}

TEST_F(DrawWindows, FollowTheSeedAndNotTheFormOrEmptyRecords) {
  request_.samples = 8;
  const std::string drawn = shown("d.jsonl", numbered(500));
  EXPECT_EQ(shown("d.jsonl", numbered(500, "{{\"text\": \"{:04}\"}}\nnull\n")), drawn);
  EXPECT_EQ(shown("d.csv", "text\n" + numbered(500)), drawn);
  request_.seed = 1;
  EXPECT_NE(shown("d.jsonl", numbered(500)), drawn);
}

TEST_F(DrawWindows, AreInOrderIfNoneIsLeftOut) {
  request_.samples = 1000;
  for (const auto& [name, contents] :
       {std::pair("d.txt", numbered(300)), {"d.jsonl", numbered(20) + '"' + repeated("x", 999) + '"'}}) {
    request_.seed = 0;
    const std::string drawn = shown(name, contents);
    request_.seed.reset();
    EXPECT_EQ(drawn, shown(name, contents));
  }
}

TEST_F(DrawWindows, AreNotAllTheStartThatRecordsShare) {
  request_.samples = 60;
  const Windows windows = load("d.jsonl", numbered(1000, "\"same{0:04}{0:04}x.\"\n"));
  EXPECT_THAT(std::ranges::count(windows.windows, ids_of("same")), AllOf(testing::Gt(8), testing::Lt(32)));
  EXPECT_EQ(windows.tokens(), 60 * 4);
}

TEST_F(DrawWindows, ComeFromOneLongRecordIfThereIsNoOther) {
  EXPECT_EQ(load("d.jsonl", '"' + repeated("0123", 5000) + '"').tokens(), 100 * 4);
  request_.samples = request_.length = INT64_MAX;
  EXPECT_EQ(shown("d.txt", "0123456789"), "0123456789");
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
  EXPECT_THAT(refusal("d.jsonl", " \n\u00A0\t"), HasSubstr("no sample"));
  EXPECT_THAT(refusal("d.txt", "x"), HasSubstr("no sample of at least 2 tokens"));
  EXPECT_THAT(refusal("d.json", "[]"), HasSubstr("no sample"));
  EXPECT_THAT(refusal("d.jsonl", R"({"text": ""})"), HasSubstr("no sample"));
}

TEST_F(LoadWindows, RefusesWhatItCannotOpen) {
  EXPECT_THAT(refusal("d.xlsx", "PK"), HasSubstr("save it as CSV"));
  EXPECT_THAT(refusal("d.parquet", "PAR1"), HasSubstr("d.parquet: it cannot be read as Parquet"));
  EXPECT_THAT(refusal("d.parquet.gz", "PAR1"), HasSubstr("unpack it first"));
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
