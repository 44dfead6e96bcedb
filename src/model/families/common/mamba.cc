#include "model/families/common/mamba.h"

#include <cmath>

#include "model/blocks/recurrence.h"
#include "model/config.h"

namespace tare {

Mamba read_mamba_keys(const Field& given, const Field& inner_width) {
  const Field config = given.with_defaults(JsonObject{
      {"mamba_n_heads", 128}, {"mamba_n_groups", 1}, {"mamba_d_state", 256}, {"mamba_d_conv", 4}, {"mamba_expand", 2}});
  const int64_t width = dimension(config["hidden_size"]);
  const Heads heads =
      equal_heads(config["mamba_n_heads"], inner_width.present()
                                               ? dimension(inner_width)
                                               : width * dimension(config["mamba_expand"], kMaxDimension / width));
  require_usual(config["mamba_d_head"], {heads.size, "auto"});
  const int64_t groups = dimension(config["mamba_n_groups"]);
  if (heads.queries % groups != 0) config["mamba_n_groups"].fail_type("a divisor of mamba_n_heads");
  const bool bias = config["mamba_proj_bias"].boolean_or(false);
  Mamba mamba{.heads = heads.queries,
              .head_size = heads.size,
              .groups = groups,
              .state_size = dimension(config["mamba_d_state"], std::min(kMaxHeadSize, kMaxDimension / groups)),
              .taps = dimension(config["mamba_d_conv"], kMaxTaps),
              .activation = read_activation(config["hidden_act"]),
              .input_bias = bias,
              .output_bias = bias,
              .convolution_bias = config["mamba_conv_bias"].boolean_or(true)};
  if (const Field limits = config["time_step_limit"]; limits.present()) {
    const std::vector<Field> ends = limits.items();
    if (ends.size() != 2 || std::isfinite(ends[1].number())) limits.fail_type("a least step and infinity");
    mamba.dt_min = ends[0].number();
  }
  return mamba;
}

}  // namespace tare
