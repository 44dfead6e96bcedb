#include "report/usual_kl.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "formats/presets.h"
#include "pipeline/output/output_kl.h"
#include "report/report_json.h"

namespace tare {
namespace {

struct Measurement {
  std::string_view model;
  std::string_view algo;
  double kl;
  bool float_inputs = false;  // The inputs stayed floats, as on a GPU that cannot multiply in the scheme's format.
};

constexpr std::string_view kGpt2 = "GPT-2";
constexpr std::string_view kSmolLm2 = "SmolLM2-135M";

// docs/quantize.md says how each was measured.
constexpr auto kMeasurements = std::to_array<Measurement>({
    {kGpt2, "FP8", 0.0263},
    {kGpt2, "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN", 0.0052},
    {kGpt2, "W4A16_AWQ", 0.0391},
    {kGpt2, "W4A8_AWQ", 0.0763},
    {kGpt2, "NVFP4", 0.1283},
    {kGpt2, "W4A16_MXFP4", 0.0486},
    {kSmolLm2, "W8A16", 0.0007},
    {kSmolLm2, "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN", 0.0074},
    {kSmolLm2, "FP8_PER_CHANNEL_PER_TOKEN", 0.0051, true},
    {kSmolLm2, "FP8_PER_CHANNEL_PER_TOKEN", 0.0144},
    {kSmolLm2, "FP8", 0.0192},
    {kSmolLm2, "W4A16_NVFP4", 0.0396},
    {kSmolLm2, "W4A16_AWQ", 0.0553},
    {kSmolLm2, "W4A16_MXFP4", 0.0912},
    {kSmolLm2, "NVFP4", 0.1912},
    {kSmolLm2, "W3A16", 0.2245},  // The first of each pair has zero points.
    {kSmolLm2, "W3A16", 0.2798},
    {kSmolLm2, "W2A16", 0.9246},
    {kSmolLm2, "W2A16", 2.8275},
});

// The block size matters little, except between NVFP4 and MXFP4. For INT8 it matters whether the scale is static.
bool is_alike(const Format& first, const Format& second) {
  return first.element == second.element && (first.element != kE2M1 || first.block == second.block) &&
         (first.element != kInt8 || first.tensor_scale == second.tensor_scale);
}

bool applies(const Measurement& measured, const Scheme& scheme) {
  const Scheme& other = *find_preset(measured.algo);
  if (!is_alike(other.weights, scheme.weights)) return false;
  if (measured.float_inputs || !other.inputs) return !scheme.inputs;
  return scheme.inputs && is_alike(*other.inputs, *scheme.inputs);
}

}  // namespace

std::optional<UsualKl> usual_kl(const Scheme& scheme) {
  std::optional<UsualKl> usual;
  for (const Measurement& measured : kMeasurements) {
    if (!applies(measured, scheme)) continue;
    if (!usual) usual = {measured.kl, measured.kl};
    usual->least = std::min(usual->least, measured.kl);
    usual->most = std::max(usual->most, measured.kl);
    if (std::ranges::count(usual->models, measured.model) == 0) usual->models.emplace_back(measured.model);
  }
  return usual;
}

std::string kl_fact(const Field& report) {
  if (!report["kl"].present()) return "";
  const Field engine = report["computed_as"];
  return fmt::format("{:#.3g}, and the same top-1 for {:.1f}%, on {} tokens of {}{}", report["kl"].number(),
                     100 * report["top1_agreement"].number(), report["kl_text"]["tokens"].integer(),
                     report["kl_text"]["source"].string(), engine.present() ? ", as " + engine.string() : "");
}

std::string usual_kl_fact(const Field& report) {
  constexpr double kMargin = 1.5;  // A KL moves by this much from one piece of the text to another.
  constexpr double kFarAbove = 3;
  const Field usual = report["usual_kl"];
  if (!usual.present()) return report["kl"].present() ? "not known for this format and text" : "";
  const double kl = report["kl"].number();
  const double least = usual["least"].number();
  const double most = usual["most"].number();
  std::string_view finding = "this is about usual";
  if (kl * kMargin < least) finding = "this is lower";
  if (kl > kMargin * most) finding = "this is higher";
  if (kl > kFarAbove * most) finding = "this is far higher, so check it with tare eval";
  if (report["kl_text"]["tokens"].integer() < kFewestTokensToJudge) finding = "this is from too few tokens to judge";
  return fmt::format("{:#.2g}{} with the default method on {}{}; {}", least,
                     most > least ? fmt::format(" to {:#.2g}", most) : "", text_of(usual["models"]),
                     report["quantization"]["kv_cache_quant_algo"].present() ? ", with a float cache" : "", finding);
}

}  // namespace tare
