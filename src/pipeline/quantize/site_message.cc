#include "pipeline/quantize/site_message.h"

namespace tare {

// Each entry starts with the linear's index, and whether it is a band.
void pack_result(const Site& site, const LayerResult& result, Message& message) {
  for (const auto& [matrix, scales] : result.linear_scales) {
    message.put(matrix - site.linears.data(), false, scales.input, scales.weight_peak, scales.pre_quant_scale);
  }
  for (const auto& [matrix, first_row, codes] : result.weights) {
    message.put(matrix - site.linears.data(), true, first_row, codes->rows);
    message.put(codes->tensor_scale);
    codes->for_each_buffer(
        [&](Buffer QuantizedTensor::* part, auto... /*sizes*/) { message.put((codes->*part).bytes()); });
  }
}

void unpack_results(const Site& site, const Plan& plan, Message message, const ResultSink& sink) {
  QuantizedTensor codes;
  while (!message.is_empty()) {
    std::ptrdiff_t member = 0;
    bool is_band = false;
    message.take(member, is_band);
    const MatrixSpec* matrix = &site.linears.at(member);
    if (!is_band) {
      LinearScales scales;
      message.take(scales.input, scales.weight_peak, scales.pre_quant_scale);
      sink({.linear_scales = {{matrix, std::move(scales)}}});
      continue;
    }
    Range rows;
    message.take(rows.first, rows.count);
    codes.reshape(plan.treatment_of(*matrix)->scheme->weights, rows.count, matrix->cols);
    message.take(codes.tensor_scale);
    codes.for_each_buffer([&](Buffer QuantizedTensor::* part, auto... /*sizes*/) {
      std::span<std::byte> bytes = (codes.*part).bytes();
      message.take(bytes);
    });
    sink({.weights = {{matrix, rows.first, &codes}}});
  }
}

}  // namespace tare
