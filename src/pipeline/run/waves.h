// The loops of one batch or one small expert are too short for many cores, so several run side by side, in waves. Their
// results are taken in order after each wave, so the size of the waves changes no byte.
#pragma once

#include <functional>
#include <vector>

#include "pipeline/run/activation_store.h"
#include "pipeline/run/steps.h"

namespace tare {

enum class WaveWork : uint8_t { kRunning, kSolving };

// These two cut batches or experts into waves that fit in what the stores have left. The first batch goes alone, so
// that all threads load the weights.
std::vector<Range> batch_waves(const Step& step, int64_t batches, int64_t longest, WaveWork work,
                               const StoreLimits& left);
std::vector<Range> expert_waves(const Step& step, const ExpertsPass& routed, Range experts, WaveWork work,
                                const StoreLimits& left);

// Calls job(expert) for each expert of a wave, from the one with the most tokens on; see parallel_jobs. Any `beside`
// runs as one more job.
void run_wave(const ExpertsPass& routed, Range wave, const std::function<void(int64_t expert)>& job,
              const std::function<void()>& beside = {});

// Returns the most bytes that a model's waves would take, if there is room.
int64_t wave_memory(const Model& model, const Workload& workload, WaveWork work);

}  // namespace tare
