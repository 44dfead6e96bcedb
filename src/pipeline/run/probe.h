// Runs a block only as far as one site, to capture that site's inputs.
#pragma once

#include <functional>

#include "model/pass.h"

namespace tare {

class Probe final : Observer {
 public:
  Probe(Weights& weights, const Site& site) : pass_(weights, this), site_(site) {}

  // `run` is given a copy of `rows`. The result is valid until the next call.
  Matrix inputs(ConstMatrix rows, const std::function<void(Pass&, Matrix)>& run);

 private:
  void see_input(const Site& site, ConstMatrix rows) override;
  void see_cache(const CacheSpec& /*cache*/, ConstMatrix /*keys*/, ConstMatrix /*values*/) override {}
  void see_routed(const std::string& /*experts_module*/, int64_t /*expert*/, int64_t /*tokens*/) override {}
  // A probe is given one batch at a time.
  std::unique_ptr<Observer> fork() const override { return nullptr; }
  void join(const Observer& /*fork*/) override {}

  Pass pass_;
  const Site& site_;
  Buffer copy_;
  Buffer inputs_memory_;
  Matrix inputs_;
  int64_t seen_ = 0;
};

}  // namespace tare
