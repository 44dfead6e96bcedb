#include "jobs/options/resume_identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "base/strings.h"
#include "jobs/options/table.h"
#include "pipeline/output/output.h"

namespace tare {
namespace {

int64_t shard_size_of(const std::string& option) {
  return option.empty() ? kUsualShardBytes : parse_shard_size(option);
}

constexpr const char* kTransforms = "choice of transforms";

// The options that must match, by name. Those at their default are left out.
class ComparedOptions {
 public:
  template <class Options>
  explicit ComparedOptions(Options options) {
    for (const Option& option : option_table(options)) {
      const std::vector<std::string> values = option.values();
      if (option.resuming == Option::Resuming::kFree || values.empty()) continue;
      const std::string text = fmt::to_string(fmt::join(values, ","));
      values_[option.name] = option.resuming == Option::Resuming::kMustMatchInAnyCase ? lower_case(text) : text;
    }
  }

  // Version 1 of the resume state has a fixed place for each option of release 0.1.
  std::string take(std::string_view name, const char* absent = "") {
    const auto entry = values_.extract(name);
    return entry.empty() ? absent : entry.mapped();
  }

  // Any later option follows by its name, so none can be forgotten.
  std::string rest() const {
    std::string text;
    for (const auto& [name, value] : values_) text += fmt::format("|{}={}", name, value);
    return text;
  }

 private:
  std::map<std::string_view, std::string> values_;
};

}  // namespace

void require_same_job(const QuantizeOptions& options, const Recipe& recipe, const Path& source, Resume& resume) {
  ComparedOptions given(options);
  std::string text = "quantize";
  for (const char* name : {"--algo", "--formats", "--kv-cache", "--layout", "--target", "--method", "--scope"}) {
    text += "|" + given.take(name);
  }
  text += fmt::format("|{}|{}|{}|{}|{}|{}", given.take("--bits", "0"), given.take("--group-size", "0"),
                      given.take("--exclude"), recipe.has_data, shard_size_of(given.take("--shard-size")),
                      given.take("--seed", "0"));
  given.take("--transforms");  // It has an entry of its own, whose absence marks a run of release 0.1.
  require_same_source_and_options(text + given.rest(), source, resume);
  resume.require_same("recipe", recipe.fingerprint);
  if (!resume.began_without(kTransforms)) resume.require_same(kTransforms, options.transforms ? "on" : "off");
}

bool began_with_first_defaults(const QuantizeOptions& options, const Recipe& recipe, const Path& source,
                               Resume& resume) {
  if (!resume.began_without(kTransforms)) return false;
  require_same_job(options, recipe, source, resume);  // --overwrite may drop that run here.
  if (!resume.began_without(kTransforms)) return false;
  resume.warn("release 0.1 began this run, so it ends with that release's defaults; remove the folder for today's");
  return true;
}

void require_same_job(const ConvertOptions& options, const Path& source, Resume& resume) {
  ComparedOptions given(options);
  given.take("--seed");  // A conversion draws nothing.
  const std::string text =
      fmt::format("convert|{}|{}", given.take("--layout"), shard_size_of(given.take("--shard-size")));
  require_same_source_and_options(text + given.rest(), source, resume);
}

}  // namespace tare
