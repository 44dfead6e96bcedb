// One file of calibration data, as the value of one input. Each failure names the file.
#pragma once

#include "graph/config/config.h"
#include "graph/onnx/runtime.h"

namespace tare {

// The value, if it has the port's type and shape and no NaN.
Tensor checked_value(Tensor value, const Port& port, const std::string& file);

Tensor read_binary(const std::string& bytes, const Port& port, const std::string& file);

// Resized, in the channel order and layout of the input's processor, and normalized as its calibration entry says.
Tensor read_picture(std::string_view bytes, const Port& port, const Field& entry, const Field& processor,
                    const std::string& file);

// One value or one per channel, or `fallback` if the list is empty.
std::vector<float> per_channel(const Field& list, int64_t channels, float fallback);

// An input_sample_dir: NAME.npy or NAME.bin for each port.
Frame read_sample_folder(const Path& folder, const std::vector<Port>& ports);

inline constexpr int64_t kMaxSampleBytes = 4 * kGiB;

}  // namespace tare
