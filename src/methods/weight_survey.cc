#include "methods/weight_survey.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/gather.h"

namespace tare {

WeightSurvey::WeightSurvey(const std::vector<const MatrixSpec*>& matrices, const WeightSource& source) {
  constexpr int64_t kSampleRows = 192;
  int64_t total = 0;
  for (const MatrixSpec* matrix : matrices) total += matrix->rows;
  sample = memory_.matrix(std::min(total, kSampleRows), matrices[0]->cols);
  Buffer memory;
  int64_t taken = 0;
  for (const MatrixSpec* matrix : matrices) {
    for (const Range rows : matrix->bands()) {
      const Matrix band = read_widened(source, *matrix, rows, memory);
      std::vector<int64_t> picked;
      for (; taken < sample.rows && taken * total / sample.rows < columns.rows + band.rows; ++taken) {
        picked.push_back((taken * total / sample.rows) - columns.rows);
      }
      gather_rows(band, picked, sample.with_rows({taken - std::ssize(picked), std::ssize(picked)}));
      columns.add(band);
    }
  }
}

Matrix read_widened(const WeightSource& source, const MatrixSpec& matrix, Range rows, Buffer& buffer) {
  buffer.matrix(rows.count, matrix.cols);  // The buffer would lose the rows if it had to grow afterwards.
  return widen_in_place(source.read_rows(matrix, rows, buffer), buffer);
}

}  // namespace tare
