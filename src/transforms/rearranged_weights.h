#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/weight_view.h"
#include "model/inventory.h"

namespace tare {

// The size of the Hadamard matrices that can stand between an attention's values and this site; 0 if it reads none.
int64_t rotation_size(const Site& site);

// Whether a constant can move from the bias that makes the site's inputs to the site's own, if nothing else reads them.
bool can_shift(const Site& site);

// A model whose inner channels are turned, reordered or shifted, and which computes what its source does.
class RearrangedWeights final : public WeightView {
 public:
  using WeightView::WeightView;

  // For a site with a rotation_size.
  void rotate(const Site& reader);
  // For an MLP's two sites. Channel i becomes what channel order[i] was.
  void reorder(const Site& maker, const Site& reader, const std::vector<int64_t>& order);
  // For a site that can_shift. `shifts` is taken from its inputs, and counted as by Absorber::source_of.
  void shift(const Site& reader, std::span<const float> shifts);
  void restore();
  bool changes(const MatrixSpec& matrix) const { return changes_.contains(matrix.module); }

  // In F32 if the matrix is changed.
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;

 private:
  struct Change {
    SharedAbsorber turned_rows;
    int64_t turned_columns = 0;  // The rotation's size.
    std::vector<int32_t> row_order;
    std::vector<int32_t> column_order;
  };

  Matrix read_whole(const MatrixSpec& matrix, const Change& change) const;

  std::unordered_map<std::string, Change> changes_;  // By module.
  // A change to rows reaches across bands, so the last such matrix to be read is kept.
  mutable std::string whole_module_;
  mutable Buffer whole_;
  mutable Buffer stored_;
};

}  // namespace tare
