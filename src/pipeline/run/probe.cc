#include "pipeline/run/probe.h"

#include <exception>

#include "kernels/convert.h"

namespace tare {
namespace {

struct Reached : std::exception {};

}  // namespace

Matrix Probe::inputs(ConstMatrix rows, const std::function<void(Pass&, Matrix)>& run) {
  inputs_ = inputs_memory_.device_matrix(rows.rows, site_.linears[0].cols);
  seen_ = 0;
  const Matrix copy = copy_.matrix_like(rows);
  copy_into(rows, copy);
  try {
    run(pass_, copy);
  } catch (const Reached&) {  // The rest of the block is of no use here.
  }
  expect(seen_ == rows.rows);
  return inputs_;
}

void Probe::see_input(const Site& site, ConstMatrix rows) {
  if (site.linears[0].module != site_.linears[0].module) return;
  copy_into(rows, inputs_.with_rows({seen_, rows.rows}));
  seen_ += rows.rows;
  if (seen_ == inputs_.rows) throw Reached();
}

}  // namespace tare
