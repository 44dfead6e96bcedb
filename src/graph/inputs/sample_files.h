// One file of calibration data, as the value of one input. Each failure names the file.
#pragma once

#include "graph/config/config.h"
#include "graph/onnx/runtime.h"

namespace tare {

// Returns the value if it has the port's type and shape and no NaN, and throws otherwise.
Tensor checked_value(Tensor value, const Port& port, const std::string& file);

Tensor read_binary(const std::string& bytes, const Port& port, const std::string& file);

// Resizes an image, puts it in the channel order and layout of the input's processor, and normalizes it as its
// calibration entry says.
Tensor read_picture(std::string_view bytes, const Port& port, const Field& entry, const Field& processor,
                    const std::string& file);

// Expands a list of one value, or of one per channel. An empty list gives `fallback` for each channel.
std::vector<float> per_channel(const Field& list, int64_t channels, float fallback);

// Returns an input's name as it stands in a path.
std::string file_name_of(const Port& port);

// Reads an input_sample_dir, which has NAME.npy or NAME.bin for each port.
TensorMap read_sample_folder(const Path& folder, const std::vector<Port>& ports);

inline constexpr int64_t kMaxSampleBytes = 4 * kGiB;

}  // namespace tare
