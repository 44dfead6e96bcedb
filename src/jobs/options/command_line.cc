#include "jobs/options/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/ranks.h"
#include "base/threads.h"
#include "jobs/build_recipe.h"
#include "report/shell_word.h"

namespace tare {
namespace {

// The number of ranks shapes a calibration's bytes. Where they run is the user's to add.
std::string launcher() {
  return world().count() > 1 ? fmt::format("mpirun -n {} --bind-to none ", world().count()) : "";
}

// An option at its default, which is empty or zero, is left out.
class Words {
 public:
  explicit Words(const std::string& start) : line_(launcher() + start) {}

  void flag(std::string_view name, bool given) {
    if (given) line_ += " " + shell_word(name);
  }
  void text(std::string_view name, std::string_view value) {
    if (value.empty()) return;
    line_ += fmt::format(" {}{}{}", shell_word(name), value.starts_with('-') ? '=' : ' ', shell_word(value));
  }
  void each(std::string_view name, const std::vector<std::string>& values) {
    for (const std::string& value : values) text(name, value);
  }
  void list(std::string_view name, const std::vector<std::string>& values) {
    text(name, fmt::to_string(fmt::join(values, ",")));
  }
  template <class Number>
  void number(std::string_view name, Number value) {
    if (value != 0) text(name, fmt::to_string(value));
  }
  template <class Number>
  void number(std::string_view name, std::optional<Number> value) {
    if (value) text(name, fmt::to_string(*value));
  }

  std::string finish(const CommonOptions& common, int threads = thread_count()) {
    number("--threads", threads);
    text("--max-memory", common.max_memory);
    text("--compute", common.compute);
    number("--seed", common.seed);
    return line_;
  }

 private:
  std::string line_;
};

Words words_of(const QuantizeOptions& options) {
  Words words("tare quantize " + shell_path(options.model));
  words.text("--revision", options.revision);
  words.text("--output", options.output);
  words.text("--algo", options.algo);
  words.list("--formats", options.formats);
  words.number("--bits", options.bits);
  words.text("--recipe", options.recipe);
  words.text("--kv-cache", options.kv_cache);
  words.text("--layout", options.layout);
  words.text("--target", options.target);
  words.text("--gpu", options.gpu);
  words.text("--method", options.method);
  words.flag("--transforms", options.transforms);
  words.number("--group-size", options.group_size);
  words.text("--scale-fmt", options.scale_fmt);
  words.text("--scope", options.scope);
  words.each("--exclude", options.exclude);
  words.text("--calib", options.calib);
  words.number("--calib-samples", options.calib_samples);
  words.number("--calib-length", options.calib_length);
  words.text("--shard-size", options.shard_size);
  words.flag("--dry-run", options.dry_run);
  words.flag("--overwrite", options.overwrite);
  return words;
}

}  // namespace

std::string command_line(const QuantizeOptions& options) { return words_of(options).finish(options.common); }

std::string advised_command(const QuantizeOptions& options) {
  return words_of(options).finish(options.common, options.common.threads);
}

std::string command_line(const CompareOptions& options) {
  Words words("tare compare " + shell_path(options.model));
  words.text("--revision", options.revision);
  words.text("--gpu", options.gpu);
  words.list("--algo", options.algos);
  words.text("--target", options.target);
  words.text("--calib", options.calib);
  words.flag("--dry-run", options.dry_run);
  words.text("--html", options.html);
  return words.finish(options.common);
}

std::string command_line(const EvaluateOptions& options) {
  Words words("tare eval " + shell_path(options.model));
  words.text("--revision", options.revision);
  words.text("--task", options.task);
  words.text("--against", options.against);
  words.text("--target", options.target);
  words.text("--gpu", options.gpu);
  words.text("--data", options.data);
  options.samples == kAllSamples ? words.text("--samples", "all") : words.number("--samples", options.samples);
  words.number("--length", options.length);
  words.text("--protocol", options.protocol);
  words.number("--shots", options.shots);
  words.number("--batch-size", options.batch_size);
  words.text("--answers", options.answers);
  words.text("--html", options.html);
  words.number("--max-loss", options.max_loss);
  words.text("--references", options.references);
  words.text("--reference-model", options.reference_model);
  words.each("--reference-spec", options.reference_spec);
  words.flag("--record", options.record);
  words.number("--temperature", options.decoding.temperature);
  words.number("--top-p", options.decoding.top_p);
  words.number("--attention-window", options.decoding.attention_window);
  words.text("--kv-cache", options.decoding.kv_cache);
  words.text("--speculate", options.decoding.speculate);
  words.text("--draft", options.decoding.draft);
  return words.finish(options.common);
}

std::string command_line(const BuildOptions& options) {
  Words words("tare build");
  words.text("--config", options.config);
  const std::vector<std::string> settings = all_settings(options);
  for (auto setting = settings.begin(); setting != settings.end(); ++setting) {
    const std::string field = setting->substr(0, setting->find('='));
    // The last one counts, and the parser would refuse a second --input.
    const auto sets_it = [&](const std::string& later) { return later.starts_with(field + "="); };
    if (std::any_of(setting + 1, settings.end(), sets_it)) continue;
    const bool has_value = setting->size() > field.size() + 1;
    has_value ? words.text("--" + field, setting->substr(field.size() + 1)) : words.flag("--" + *setting, true);
  }
  words.text("--method", options.method);
  words.list("--steps", options.steps);
  words.number("--target-cosine", options.target_cosine);
  words.flag("--overwrite", options.overwrite);
  return words.finish(options.common);
}

}  // namespace tare
