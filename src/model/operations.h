// The kernels that blocks apply to activations, in forms that a tape can follow. Each does what the kernel of its name
// does. A block that changes its activations only through these, Pass, Rope and attend_batch() says so by is_taped().
#pragma once

#include <span>
#include <string>

#include "kernels/gather.h"
#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {

void copy_into(Pass& pass, ConstMatrix in, Matrix out);
void copy_heads(Pass& pass, int64_t heads, PerHead<const float> in, PerHead<float> out);
void gather_rows(Pass& pass, ConstMatrix in, std::span<const int64_t> rows, Matrix out);
void scatter_add_rows(Pass& pass, ConstMatrix in, std::span<const int64_t> rows, Matrix sum);
void add_into(Pass& pass, ConstMatrix in, Matrix sum);
void set_to_zero(Pass& pass, Matrix values);

// The factors count as constants.
void scale_rows(Pass& pass, Matrix values, std::span<const float> factors);
void scale_columns(Pass& pass, ConstMatrix in, std::span<const float> factors, Matrix out);
void scale_by(Pass& pass, float factor, Matrix values);

// `gain` names the tensor of how.gain.
void normalize(Pass& pass, ConstMatrix in, const Normalization& how, const std::string& gain, Matrix out);
void clip(Pass& pass, Matrix values, float limit);

// The backward pass reads `up`, `pairs` and `gates` again, so they must not be changed afterwards.
void activate(Pass& pass, Activation activation, Matrix values);
void activate_gated(Pass& pass, Activation activation, Matrix gate, ConstMatrix up);
void activate_clipped_pairs(Pass& pass, ConstMatrix pairs, float slope, float limit, Matrix out);
void apply_sigmoid_gates(Pass& pass, ConstMatrix gates, Matrix values);

}  // namespace tare
