// AutoRound's own format (Cheng et al., 2023, arXiv:2309.05516), which is the tensors of another layout under a config
// of its own.
#pragma once

#include <functional>
#include <string>

#include "layouts/declaration.h"

namespace tare {

// Returns what the config's packing_format names, such as "auto_gptq". It is empty if the config is not AutoRound's.
std::string auto_round_packing(const Field& entry);

// Reads the exclusions and the groups. `read_group` is given the settings that a layer overrides, or the entry itself.
void read_auto_round(const Field& entry, const std::function<SchemeGroup(const Field& overrides)>& read_group,
                     Declaration& declaration);

}  // namespace tare
