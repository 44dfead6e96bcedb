#include "methods/weight_survey.h"

#include <algorithm>

#include "kernels/convert.h"

namespace tare {

WeightSurvey::WeightSurvey(const std::vector<const MatrixSpec*>& matrices, const WeightSource& source) {
  constexpr int64_t kSampleRows = 192;
  int64_t total = 0;
  for (const MatrixSpec* matrix : matrices) total += matrix->rows;
  sample = memory_.matrix(std::min(total, kSampleRows), matrices[0]->cols);
  Buffer stored;
  Buffer wide;
  int64_t taken = 0;
  for (const MatrixSpec* matrix : matrices) {
    for (const Range rows : matrix->bands()) {
      const Matrix band = wide.matrix(rows.count, matrix->cols);
      widen_into(source.read_rows(*matrix, rows, stored), band);
      for (; taken < sample.rows && taken * total / sample.rows < columns.rows + band.rows; ++taken) {
        copy_into(band.with_rows({(taken * total / sample.rows) - columns.rows, 1}), sample.with_rows({taken, 1}));
      }
      columns.add(band);
    }
  }
}

}  // namespace tare
