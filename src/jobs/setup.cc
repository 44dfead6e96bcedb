#include "jobs/setup.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/named.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "kernels/matmul.h"

namespace tare {
namespace {

constexpr int64_t kDefaultLength = 512;
constexpr int64_t kMaxLength = 1 << 20;
constexpr int64_t kMaxSamples = 1 << 24;
constexpr int64_t kMaxThreads = 1024;

DType choose_compute(const std::string& option) {
  const std::string name = lower_case(option);
  if (name == "f32" || (name.empty() && !has_fast_bf16())) return DType::kF32;
  if (!name.empty() && name != "bf16") refuse_choice("--compute", option, "bf16, f32");
  if (has_fast_bf16()) return DType::kBf16;
  throw Error(
      {.place = "--compute", .cause = "this processor has no BF16 products", .remedy = "use f32, or leave it out"});
}

int checked_threads(int threads) {
  require_within("--threads", threads, 1, kMaxThreads);
  return threads;
}

std::string beyond_context(int64_t length, const Model& model) {
  return fmt::format("{} tokens are more than the model's context of {}", length, model.context);
}

void require_context(const TextOptions& options, int64_t length, const Model& model) {
  if (length <= model.context || model.position_embedding.empty()) return;
  throw Error({.place = std::string(options.length_option),
               .cause = beyond_context(length, model),
               .remedy = fmt::format("give at most {}", model.context)});
}

}  // namespace

void require_within(std::string_view option, int64_t value, int64_t least, int64_t most) {
  if (value == 0 || (value >= least && value <= most)) return;
  throw Error({.place = std::string(option),
               .cause = fmt::format("{} is out of range", value),
               .remedy = fmt::format("give a number from {} to {}", least, most)});
}

Resources::Resources(const CommonOptions& options)
    : compute(choose_compute(options.compute)),
      budget(options.max_memory.empty() ? 0 : parse_size(options.max_memory, "--max-memory")),
      threads(checked_threads(options.threads)) {}

int64_t Resources::store_memory(int64_t working_memory, const Inventory& inventory) const {
  return budget.spare_after(fixed_memory(working_memory, inventory));
}

int64_t fixed_memory(int64_t working_memory, const Inventory& inventory) {
  constexpr int64_t kProgram = 80 * kMiB;  // The libraries, their generated code, and what the heap keeps.
  constexpr int64_t kPerThread = 2 * kMiB;
  constexpr int64_t kPerTensor = 4 * kKiB;  // Its entries in headers, plans and reports.
  return working_memory + kProgram + (kPerThread * thread_count()) + (kPerTensor * std::ssize(inventory.parameters));
}

void refuse_choice(std::string_view option, std::string_view value, const std::string& choices) {
  throw Error({.place = std::string(option),
               .cause = value.empty() ? "it is required" : fmt::format("\"{}\" is not one that tare has", value),
               .remedy = "choose one of " + choices});
}

const Engine* find_target(const std::string& name) {
  const Engine* engine = find_named(kEngines, name);
  if (engine == nullptr && !name.empty()) refuse_choice("--target", name, names_of(kEngines));
  return engine;
}

void TextOptions::check() const {
  require_within(samples_option, samples, 1, kMaxSamples);
  require_within(length_option, length, 2, kMaxLength);
  if (file.empty() || path_exists(file)) return;
  throw Error({.file = file, .cause = "there is no such file", .remedy = "give a file of text or JSON lines"});
}

int64_t TextOptions::window_length(const Model& model) const {
  return length > 0 ? length : std::clamp<int64_t>(model.context, 2, kDefaultLength);
}

void TextOptions::require_positions(const Model& model) const { require_context(*this, length, model); }

Windows read_windows(const TextOptions& options, const Model& model, const Path& folder,
                     std::vector<std::string>& warnings) {
  WindowRequest request{.builtin = options.builtin,
                        .samples = options.window_count(),
                        .length = options.window_length(model),
                        .vocabulary = model.vocabulary};
  if (!options.file.empty()) request.file = options.file;
  require_context(options, request.length, model);
  if (request.length > model.context) warnings.push_back("windows of " + beyond_context(request.length, model));
  Windows windows = load_windows(request, folder);
  if (std::ssize(windows.windows) < request.samples) {
    warnings.push_back(fmt::format("{} has only {} of the {} windows asked for", windows.source, windows.windows.size(),
                                   request.samples));
  }
  return windows;
}

int64_t longest_window(const Windows& windows) {
  int64_t longest = 0;
  for (const auto& window : windows.windows) longest = std::max(longest, std::ssize(window));
  return longest;
}

std::string describe(const Windows& windows) {
  const int64_t count = std::ssize(windows.windows);
  const int64_t longest = longest_window(windows);
  return fmt::format("{} window{} of {}{} tokens{} from {} ({} tokens)", count, count == 1 ? "" : "s",
                     windows.tokens() < count * longest ? "up to " : "", longest,
                     windows.starts_with_bos ? ", each starting with BOS," : "", printable(windows.source),
                     windows.tokens());
}

}  // namespace tare
