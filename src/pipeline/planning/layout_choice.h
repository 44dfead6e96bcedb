// Chooses the layout of a `quantize` job by what the engines load, and plans the output of `quantize` or `convert`.
#pragma once

#include <functional>

#include "pipeline/output/output.h"
#include "pipeline/planning/quantize_request.h"

namespace tare {

using CheckpointOpener = std::function<Checkpoint(const Opening&)>;

// Returns false if no model could make the job possible.
bool may_be_possible(const QuantizeRequest& request);

// Plans the job in the layout that it names. Otherwise it takes one that its targets load, or else modelopt for FP8 and
// NVFP4, or else one that vLLM loads, or any engine. A refusal that other options may mend has kOtherLayout as remedy.
PlannedOutput choose_plan(const QuantizeRequest& request, const CheckpointOpener& open);
// Does the same, but searches for options that would work, and gives those as a refusal's remedy.
PlannedOutput plan_output(const QuantizeRequest& request, const CheckpointOpener& open);
// Release 0.1 chose layouts by other rules. For a run that it began, this finds the plan whose tensors it has written.
PlannedOutput plan_as_begun(const QuantizeRequest& request, const CheckpointOpener& open, const Resume& resume);

// Describes the smallest change to the options after which `works` holds, such as "pass --algo FP8".
std::string refusal_advice(const QuantizeRequest& asked, const std::function<bool(const QuantizeRequest&)>& works);

// Plans the output of `convert`. If the layout cannot hold the source, the Error names those that can.
PlannedOutput plan_converted_output(const std::shared_ptr<const Checkpoint>& source, const Layout& layout,
                                    int64_t shard_bytes, const Resume& resume);

}  // namespace tare
