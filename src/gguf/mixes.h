// llama.cpp's named mixes, which give a few kinds of tensor more bits than the rest. The rules are llama-quantize's, so
// a file has the size that its name leads users to expect.
#pragma once

#include <string_view>
#include <vector>

#include "gguf/gguf_model.h"

namespace tare {

// Returns each entry's type, whether or not its rows divide into that type's blocks. llama-quantize has slightly other
// rules where it has an imatrix, and those are taken if `is_calibrated`.
std::vector<std::string_view> mix_types(const Scheme& mix, const GgufModel& model, bool is_calibrated);

// Returns `type` if runs of `cols` values divide into its blocks, and else the nearest type with blocks of 32. Returns
// "" if those do not fit either.
std::string_view fitting_type(std::string_view type, int64_t cols);

// These convert between a mix's name and general.file_type. The second returns "" for an unknown number.
int64_t file_type_of(std::string_view mix);
std::string_view mix_of_file_type(int64_t number);

}  // namespace tare
