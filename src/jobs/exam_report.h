#pragma once

#include <string>

#include "jobs/exam.h"

namespace tare {

// Adds the scores to the JSON, in all and by subject, and gives the summary's lines. `source` may be null.
std::string report_scores(const TokenizedQuestions& paper, const Exam& exam, const Exam* source, Json& json);

// It must be a file that can be written, and is new or holds the answers of another run.
void check_answers_file(const Path& path);
// A line of JSON for each question.
std::string list_answers(const TokenizedQuestions& paper, const Exam& exam, const Exam* source);

}  // namespace tare
