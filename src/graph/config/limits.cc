#include "graph/config/limits.h"

#include <fmt/format.h>

#include <cmath>

#include "graph/config/config.h"

namespace tare {
namespace {

void require_between(const Field& field, double least, double most) {
  if (field.present() && (field.number() < least || field.number() > most))
    field.fail_type(fmt::format("from {} to {}", least, most));
}

void check_quant(const Field& quant) {
  require_between(quant["smooth_quant_threshold"], 0, 1);
  require_between(quant["smooth_quant_strength"], 0, 1);
  require_between(quant["transformer_opt_level"], 0, 2);
  require_between(quant["check"], 0, 1);
  const double threshold = quant["refine_weight_threshold"].number_or(0);
  if (threshold != -1 && (threshold < 0 || threshold >= 1e-4))
    quant["refine_weight_threshold"].fail_type("-1, or from 0 to less than 0.0001");
}

void check_compiler(const Field& compiler) {
  if (compiler["check"].integer_or(0) < 0 || compiler["check"].integer_or(0) > 3)
    compiler["check"].fail_type("0, 1, 2 or 3");
  for (const char* key : {"check_rtol", "check_atol", "max_dynamic_batch_size", "ddr_bw_limit"}) {
    if (compiler[key].number_or(0) < 0) compiler[key].fail_type("0 or more");
  }
  // An output of zeros has a cosine of 0.
  const double cosine = compiler["check_cosine_simularity"].number_or(1);
  if (cosine <= 0 || cosine > 1) compiler["check_cosine_simularity"].fail_type("above 0, and at most 1");
  const std::vector<Field> batches = items_of(compiler["static_batch_sizes"]);
  for (const Field& size : batches) require_between(size, 1, INT32_MAX);
  if (!batches.empty() && compiler["max_dynamic_batch_size"].integer_or(0) > 0)
    compiler["max_dynamic_batch_size"].fail("static_batch_sizes is given too, and they exclude each other", "keep one");
}

void check_cores(const Field& root) {
  const std::map<std::string, std::string> modes{{"AX650", "NPU1, NPU2 or NPU3"},
                                                 {"AX620E", "NPU1 or NPU2"},
                                                 {"AX615", "NPU1 or NPU2"},
                                                 {"AX8860", "NPU1, NPU2 or NPU4"}};
  const auto own = modes.find(root["target_hardware"].string_or(""));
  if (own != modes.end() && own->second.find(root["npu_mode"].string_or("NPU1")) == std::string::npos)
    root["npu_mode"].fail_type(fmt::format("{} on the {}", own->second, own->first));
}

void check_colours(const Field& processor) {
  const std::string format = processor["src_format"].string_or("");
  const std::string mode = processor["csc_mode"].string_or("NoCSC");
  if (format.ends_with("420SP") && mode == "NoCSC")
    processor["csc_mode"].fail(format + " needs a colour conversion", "set it to FullRange, LimitedRange or Matrix");
  if (mode != "Matrix") return;
  const std::vector<Field> matrix = items_of(processor["csc_mat"]);
  if (matrix.size() != 12) processor["csc_mat"].fail_type("12 numbers: three rows of four");
  for (size_t i = 0; i < matrix.size(); ++i) {
    const double bound = i % 4 == 3 ? 8 : 524288;
    if (matrix[i].number() > -bound - 1 && matrix[i].number() < bound) continue;
    matrix[i].fail(fmt::format("{} is not between {} and {}", matrix[i].number(), -bound - 1, bound),
                   i % 4 == 3 ? "divide an offset in pixel levels by 256" : "correct it");
  }
}

}  // namespace

void check_config_limits(const Field& root) {
  check_quant(root["quant"]);
  check_compiler(root["compiler"]);
  check_cores(root);
  for (const Field& processor : items_of(root["input_processors"])) {
    check_colours(processor);
    const Field fill = processor["padding_constant_value"];
    if (fill.number_or(0) != std::trunc(fill.number_or(0))) fill.fail_type("a whole number");
  }
}

}  // namespace tare
