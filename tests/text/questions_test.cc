#include "text/questions.h"

#include "support/scratch.h"

namespace tare {
namespace {

using testing::HasSubstr;

constexpr std::string_view kClean = "\"Say \"\"hi\"\",\nthen go\",a;b,None,3,4,B\n Two?,w,x,y,z,D\n";

std::vector<std::string> prompts_and_keys(std::string_view csv, int64_t shots = 1) {
  const Scratch scratch;
  scratch.write("dev/odd_jobs_dev.csv", "One?,p,q,r,s,A\n");
  scratch.write("test/odd_jobs_test.csv", csv);
  std::vector<std::string> all;
  for (const Question& question : read_mmlu({scratch.folder(), 10, shots}).questions)
    all.push_back(question.prompt + question.key);
  return all;
}

TEST(Mmlu, APromptIsTheProtocols) {
  EXPECT_EQ(
      prompts_and_keys(kClean)[0],
      "The following are multiple choice questions (with answers) about  odd jobs.\n\nOne?\nA. p\nB. q\nC. r\nD. s\n"
      "Answer: A\n\nSay \"hi\",\nthen go\nA. a;b\nB. nan\nC. 3\nD. 4\nAnswer:B");
}

TEST(Mmlu, AFileAsPeopleSaveItReadsTheSame) {
  const std::string clean(kClean);
  for (const std::string& saved : std::vector<std::string>{
           "\xEF\xBB\xBF" + clean, "question,A,B,C,D,answer\n" + clean, "Frage,1.,2.,3.,4.,Answer\n" + clean,
           "0,1,2,3,4,5\n" + clean, "\n,,,,,\n" + clean + ",,,,,\n\n",
           "\"Say \"\"hi\"\",\r\nthen go\",a;b,None,3,4,B\r\n Two?,w,x,y,z,D",
           "\"Say \"\"hi\"\",\rthen go\",a;b,None,3,4,B\r Two?,w,x,y,z,D\r",
           "sep=;\n\"Say \"\"hi\"\",\nthen go\";\"a;b\";None;3;4;B;;\n Two?;w;x;y;z;D;;\n",
           "\"Say \"\"hi\"\",\nthen go\"\ta;b\tNone\t3\t4\tb\n Two?\tw\tx\ty\tz\t D \n",
           ",target,input,A,B,C,D\n0,B,\"Say \"\"hi\"\",\nthen go\",a;b,None,3,4\n1,D, Two?,w,x,y,z\n"}) {
    EXPECT_EQ(prompts_and_keys(saved), prompts_and_keys(kClean)) << saved;
  }
}

TEST(Mmlu, AFaultIsNamedByFileAndRow) {
  for (const auto& [row, words] : {std::pair("Three?,a,b,c,A", "it has 5 cells, not 6"),
                                   {"Three?,a,b,c,d", "it has 5 cells"},
                                   {"Three, or?,a,b,c,d,A", "it has 7 cells"},
                                   {"Three?,a,b,c,d,E", "its answer is \"E\""},
                                   {"Three?,a,b,c,d,2", "its answer is \"2\""},
                                   {"Three?,a,,c,d,A", "its cell 3 is empty"},
                                   {"\"Three?,a,b,c,d,A", "a quote is never closed"},
                                   {"\"Three\"?,a,b,c,d,A", "there is text after"}}) {
    EXPECT_THAT(error_of([&] { prompts_and_keys(std::string(kClean) + row); }),
                HasSubstr(std::string("odd_jobs_test.csv: row 3 (line 4): ") + words));
  }
  EXPECT_THAT(error_of([] { prompts_and_keys("One?,a,b,c,d,E\n"); }), HasSubstr("row 1: its answer"));
  for (const auto& [header, words] : {std::pair(",question,A,B,C,answer", "no column \"d\""),
                                      {"question,A,B,C,answer", "no column \"d\""},
                                      {"A,B,C,D,Text,answer", "no column \"question\""},
                                      {"question,A,B,C,D,E,answer", "a fifth choice"}}) {
    EXPECT_THAT(error_of([&] { prompts_and_keys(std::string(header) + "\n0,One?,a,b,c,A\n"); }), HasSubstr(words));
  }
  EXPECT_THAT(error_of([] { prompts_and_keys(""); }), HasSubstr("no questions"));
  EXPECT_THAT(error_of([] { prompts_and_keys(kClean, 5); }), HasSubstr("odd_jobs_dev.csv: it has 1 of the 5"));
}

TEST(Mmlu, AnAnswerStartsWithItsLetter) {
  for (const char* right : {"B", " B\n", "\u00A0\nBoth"}) EXPECT_TRUE(is_right_letter(right, "B")) << right;
  for (const char* wrong : {"", " ", "b", "(B", "AB"}) EXPECT_FALSE(is_right_letter(wrong, "B")) << wrong;
}

TEST(Gsm8k, IsMarkedStrictlyAndFlexibly) {
  for (const auto& [text, strict, flexible] : {std::tuple("So 3 + 4.\n#### 1,200", true, true),
                                               {"#### 1200.\n#### 5", true, false},
                                               {"It costs $1,200.", false, true},
                                               {"#### $1200", false, true},
                                               {"#### 1200.0", false, false},
                                               {"#### -1200", false, false},
                                               {"1200, I think...", false, false},
                                               {"", false, false}}) {
    EXPECT_EQ(mark_number(text, "1200").strict, strict) << text;
    EXPECT_EQ(mark_number(text, "1200").flexible, flexible) << text;
  }
}

TEST(Gsm8k, ReadsAFolderOrItsTestFile) {
  const Scratch scratch;
  scratch.write("train.jsonl", R"({"question": "One?", "answer": "So.\n#### 1"})");
  const Path test =
      scratch.write("test.jsonl", "\xEF\xBB\xBF{\"question\": \"Many?\", \"answer\": \"#### 2,000\"}\r\n\r\n");
  scratch.write("test_socratic.jsonl", "");
  for (const Path& data : {scratch.folder(), test}) {
    const Question question = read_gsm8k({data, 10, 1}).questions.at(0);
    EXPECT_EQ(question.prompt, "Question: One?\nAnswer: So.\n#### 1\n\nQuestion: Many?\nAnswer:");
    EXPECT_EQ(question.key, "2000");
  }
  EXPECT_THAT(error_of([&] { read_gsm8k({test, 10, 5}); }), HasSubstr("1 of the 5"));
  scratch.write("test.jsonl", "\n{\"question\": \"Many?\", \"answer\": \"2\"}");
  EXPECT_THAT(error_of([&] { read_gsm8k({test, 10, 1}); }), HasSubstr("test.jsonl: line 2: answer: it has no result"));
}

}  // namespace
}  // namespace tare
