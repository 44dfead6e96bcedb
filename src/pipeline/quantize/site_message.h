// Serializes a site's results, which one rank sends to the others, or an expert keeps until its wave has ended.
#pragma once

#include "base/message.h"
#include "formats/layer_result.h"
#include "plan/plan.h"

namespace tare {

// Only the linears' scales and the bands of codes are packed.
void pack_result(const Site& site, const LayerResult& result, Message& message);
void unpack_results(const Site& site, const Plan& plan, Message message, const ResultSink& sink);

}  // namespace tare
