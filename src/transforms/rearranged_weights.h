// The view of a model on which rotation and centering record their changes, as does verify for those that it finds.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/weight_view.h"
#include "model/absorber.h"
#include "model/inventory.h"
#include "transforms/basis.h"

namespace tare {

// Applies the recorded changes to each matrix as it is read. The transforms change matrices in pairs, so the model
// still computes what its source does.
class RearrangedWeights final : public WeightView {
 public:
  // A matrix is changed in its rows or in its columns, never in both.
  struct Change {
    SharedAbsorber rotated_rows;  // Each head of these rows is rotated.
    int64_t rotated_columns = 0;  // This is the size of the Hadamard matrix, or 0 for none.
    std::vector<int32_t> row_order;
    std::vector<int32_t> column_order;
  };

  using WeightView::WeightView;

  Change& change(const MatrixSpec& matrix) { return changes_[matrix.module]; }
  bool changes(const MatrixSpec& matrix) const { return changes_.contains(matrix.module); }
  // Channel i becomes what channel order[i] was, in the outputs of `producer` and the inputs of `reader`.
  void reorder_channels(const Site& producer, const Site& reader, const std::vector<int64_t>& order);
  // Notes what centering has subtracted from a matrix's inputs. That changes only biases.
  void note_shifts(const MatrixSpec& matrix, std::vector<float> shifts) { shifts_[matrix.module] = std::move(shifts); }
  LinearBasis basis_of(const MatrixSpec& matrix) const;
  // Drops all changes.
  void restore();

  // A changed matrix is read as F32.
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;

 private:
  Matrix read_changed_rows(const MatrixSpec& matrix, const Change& change, Range rows, Buffer& buffer) const;

  std::unordered_map<std::string, Change> changes_;  // The keys are modules.
  std::unordered_map<std::string, std::vector<float>> shifts_;
  // A change to rows reaches across bands, so the last such matrix is cached whole. Readers share it under the lock.
  mutable struct {
    std::mutex mutex;
    std::string module;
    Buffer values;
  } cache_;
};

}  // namespace tare
