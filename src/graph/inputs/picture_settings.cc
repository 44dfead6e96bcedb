#include "graph/inputs/picture_settings.h"

#include <fmt/format.h>

#include "graph/inputs/sample_files.h"

namespace tare {
namespace {

constexpr const char* kUseArrays = "save the model's inputs as .npz files, prepared as your application does";

Field preprocessor_config(const Path& model, const std::string& picture) {
  const Path folder = std::filesystem::absolute(model).parent_path();
  for (const Path& own : {folder, folder.parent_path()}) {
    if (is_file(own / "preprocessor_config.json")) return Field::read(own / "preprocessor_config.json");
  }
  throw Error(
      {.file = picture,
       .cause = "the model does not say how pictures are normalized, and no preprocessor_config.json is beside it",
       .remedy = fmt::format("put one there, with image_mean, image_std and size; or {}", kUseArrays)});
}

int64_t side_of(const Field& config, std::string_view side) {
  const Field size =
      config["do_center_crop"].boolean_or(true) ? config["crop_size"].or_else(config["size"]) : config["size"];
  return size.json().is_object() ? size[side].or_else(size["shortest_edge"]).count() : size.count();
}

}  // namespace

PictureSettings::PictureSettings(const OnnxModel& model, const std::string& picture) : port_(model.graph.inputs[0]) {
  std::vector<Dimension> axes = port_.shape.value_or(std::vector<Dimension>());
  if (model.graph.inputs.size() > 1 || port_.type != ElementType::kF32 || axes.size() != 4 ||
      (axes[1].size >= 0 && axes[1].size != 1 && axes[1].size != 3)) {
    throw Error({.file = picture,
                 .cause = "pictures serve only a model whose one input is FP32 [batch, channels, height, width]",
                 .remedy = kUseArrays});
  }
  const Field config = preprocessor_config(model.file, picture);
  if (axes[1].size < 0) axes[1].size = 3;
  if (axes[2].size < 0) axes[2].size = side_of(config, "height");
  if (axes[3].size < 0) axes[3].size = side_of(config, "width");
  port_.shape = axes;
  const double unit = config["do_rescale"].boolean_or(true) ? config["rescale_factor"].number_or(1 / 255.0) : 1;
  if (!(unit > 0)) config["rescale_factor"].fail_type("above 0");
  const auto in_levels = [&](std::string_view key, float neutral) {
    const bool normalizes = config["do_normalize"].boolean_or(true);
    if (normalizes && !config[key].present()) config[key].fail_type("a list of numbers");
    return mapped(normalizes ? per_channel(config[key], axes[1].size, neutral) : std::vector{neutral},
                  [&](float value) { return value / unit; });
  };
  normalization_ = {JsonObject{{"calibration_mean", in_levels("image_mean", 0)},
                               {"calibration_std", in_levels("image_std", 1)},
                               {"tensor_format", "RGB"}},
                    config.file()};
}

Tensor PictureSettings::read(std::string_view bytes, const std::string& file) const {
  return read_picture(bytes, port_, normalization_, normalization_, file);
}

}  // namespace tare
