// AutoRound's own format (Cheng et al., 2023, arXiv:2309.05516), which is the tensors of another layout under a config
// of its own.
#pragma once

#include <functional>
#include <string>

#include "layouts/declaration.h"

namespace tare {

inline constexpr std::string_view kFp8TilePacking = "fp8 tiles";  // The tensors are those of the fp8 layout.
inline constexpr std::string_view kOtherPacking = "other";        // They are those of compressed-tensors, or unknown.

// Returns how integers are packed, such as "auto_gptq", or else one of the two above. It is empty if the config is not
// AutoRound's.
std::string auto_round_packing(const Field& entry);

// Reads the exclusions and the groups. `read_group` is given the settings that a layer overrides, or the entry itself.
void read_auto_round(const Field& entry, const std::function<SchemeGroup(const Field& overrides)>& read_group,
                     Declaration& declaration);
// Does the same for FP8, MXFP4, MXFP8 and NVFP4.
void read_auto_round_floats(const Field& entry, Declaration& declaration);

}  // namespace tare
