#include "text/windows.h"

#include <string>

#include "base/sizes.h"
#include "byte_tokenizer.h"

namespace tare {
namespace {

using namespace std::string_view_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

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
  File::create(*request_.file).resize(kGiB + 1);
  EXPECT_THAT(error_of([&] { load_windows(request_, folder_.folder()); }), HasSubstr("the limit"));
  request_.length = 1;
  EXPECT_THAT(refusal("d.txt", "0123"), HasSubstr("at least 2"));
}

TEST_F(LoadWindows, TakesTheLargestRequest) {
  request_.samples = request_.length = INT64_MAX;
  EXPECT_EQ(shown("d.txt", "0123456789"), "0123456789");
}

}  // namespace
}  // namespace tare
