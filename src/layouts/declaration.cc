#include "layouts/declaration.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "io/model_files.h"
#include "layouts/layout.h"

namespace tare {
namespace {

// What each target is said to be, in words that are the same for what stores and runs alike.
std::map<std::string, std::string> claims_of(const Declaration& declaration, bool with_group_size) {
  std::map<std::string, std::string> claims{
      {"the KV cache", std::string(declaration.cache != nullptr ? declaration.cache->name : "floats")}};
  for (const SchemeGroup& group : declaration.groups) {
    std::string text = with_group_size ? describe(group.scheme) : group.scheme.name;
    if (group.variant == "gptq_v2") text += " in GPTQ's second format";
    if (group.targets.empty()) claims.emplace("the weights", text);
    for (const std::string& target : group.targets) claims.emplace(target, text);
  }
  return claims;
}

// The two layouts store per-tensor FP8 alike, so each engine may follow the file that it prefers.
bool restates(const Declaration& other, const Declaration& first) {
  return first.layout == &modelopt_layout() && other.layout == &compressed_tensors_layout() && first.cache == nullptr &&
         first.groups.size() == 1 && first.groups[0].scheme.name == "FP8";
}

std::string difference(const Declaration& first, const Declaration& other) {
  const auto family = [](const Declaration& of) { return of.layout->name() == "llm-awq" ? "awq" : of.layout->name(); };
  if (family(first) != family(other) && !restates(other, first)) {
    return fmt::format("the layout is {} here and {} there", family(other), family(first));
  }
  if (!first.unsupported.empty() || !other.unsupported.empty()) return "";
  const bool with_group_size = first.states_group_size && other.states_group_size;
  auto here = claims_of(other, with_group_size);
  auto there = claims_of(first, with_group_size);
  for (const auto& [subject, text] : there) here.emplace(subject, "floats");
  for (const auto& [subject, text] : here) {
    const std::string& theirs = there.emplace(subject, "floats").first->second;
    if (theirs != text) return fmt::format("it gives {} as {}, not {}", subject, text, theirs);
  }
  return "";
}

}  // namespace

void Declaration::attempt(const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    unsupported.push_back(error.problem());
  }
}

void Declaration::add(SchemeGroup group) {
  for (SchemeGroup& known : groups) {
    if (known.scheme != group.scheme || known.variant != group.variant || known.targets.empty() ||
        group.targets.empty()) {
      continue;
    }
    known.targets.insert(known.targets.end(), group.targets.begin(), group.targets.end());
    return;
  }
  groups.push_back(std::move(group));
}

std::optional<Declaration> read_declaration(const Field& file) {
  const Field nested = file["quantization_config"]
                           .or_else(file["text_config"]["quantization_config"])
                           .or_else(file["compression_config"])
                           .or_else(file["quantization"]);
  const Field entry = nested.present() || file["model_type"].present() ? nested : file;
  if (!entry.present()) return std::nullopt;
  for (const Layout* layout : all_layouts()) {
    if (!layout->recognizes(entry)) continue;
    Declaration declaration{.layout = layout, .file = file.file()};
    if (const Field producer = file["producer"].or_else(entry["producer"]); producer["name"].present()) {
      declaration.producer = producer["name"].string();
      if (const auto* version = producer["version"].json().get_ptr<const std::string*>())
        declaration.producer += " " + *version;
    }
    layout->read(entry, declaration);
    return declaration;
  }
  const Field method = entry["quant_method"];
  if (!method.present()) return std::nullopt;
  method.fail(fmt::format("tare cannot read checkpoints quantized by \"{}\"", method.string()),
              "use the unquantized model, or a checkpoint in one of the layouts " + layout_names());
}

std::vector<Declaration> read_declarations(const Path& folder, const Field& config) {
  std::vector<Declaration> declarations;
  if (auto declaration = read_declaration(config)) declarations.push_back(*std::move(declaration));
  for (const std::string_view name : std::span(kQuantizationFiles).first(3)) {
    if (!path_exists(folder / name)) continue;
    auto declaration = read_declaration(Field::read(file_in_model(folder, name)));
    // ModelOpt's own file is the fuller of its two.
    if (declaration) {
      declarations.insert(name == kModelOptFile ? declarations.begin() : declarations.end(), *std::move(declaration));
    }
  }
  if (declarations.size() > 1) declarations[0].restated = restates(declarations[1], declarations[0]);
  return declarations;
}

void check_agreement(std::span<const Declaration> declarations, const Complain& complain) {
  for (size_t i = 1; i < declarations.size(); ++i) {
    const std::string how = difference(declarations[0], declarations[i]);
    if (how.empty()) continue;
    complain({.file = declarations[i].file,
              .cause = fmt::format("it names other formats than {} does ({}), and engines differ in which they follow",
                                   Path(declarations[0].file).filename().native(), how),
              .remedy = "correct whichever is wrong"});
  }
}

GroupFinder::GroupFinder(const Declaration& declaration) {
  for (const SchemeGroup& group : declaration.groups) {
    if (group.targets.empty() && of_the_rest_ == nullptr) of_the_rest_ = &group;
    for (const std::string& target : group.targets) {
      patterns_.emplace_back(target);
      groups_.push_back(&group);
    }
  }
  for (size_t i = 0; i < patterns_.size(); ++i) index_.add(patterns_[i], i);
}

const SchemeGroup* GroupFinder::find(const std::string& module) const {
  const ModuleName name(module);
  const SchemeGroup* found = of_the_rest_;
  int64_t best = INT64_MIN;
  for (const size_t i : index_.candidates(name)) {
    const std::string& text = patterns_[i].text();
    const int64_t rank = text.starts_with("re:") ? -static_cast<int64_t>(i) : std::ssize(text);
    if (rank <= best || !patterns_[i].matches(name)) continue;
    best = rank;
    found = groups_[i];
  }
  return found;
}

}  // namespace tare
