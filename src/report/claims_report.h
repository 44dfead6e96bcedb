// What reports say of the engines and the GPUs.
#pragma once

#include <string>

#include "engines/claims.h"
#include "io/json.h"

namespace tare {

void add_claims(const Claims& claims, Json& report);
std::string claims_summary(const Claims& claims);

}  // namespace tare
