// The gates of MMLU and GSM8K. Each also fails where its questions cannot show what it is asked.
#pragma once

#include <string>
#include <vector>

#include "jobs/gate.h"

namespace tare {

struct ExamMarks {
  std::vector<double> model;
  std::vector<double> source;  // Empty without --against.
  double chance;               // The score of guessing.
};

// --max-loss with --against.
Gate source_gate(double max_loss, const ExamMarks& marks);
// A reference row's own test. `origin` names the row.
Gate row_gate(const ReferenceRow& row, double threshold, const std::string& origin, const ExamMarks& marks);
// --max-loss from a reference row.
Gate row_loss_gate(double max_loss, const ReferenceRow& row, const ExamMarks& marks);

}  // namespace tare
