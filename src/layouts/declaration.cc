#include "layouts/declaration.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/lists.h"
#include "io/model_files.h"
#include "layouts/layout.h"
#include "model/conventions.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

// Describes each target's scheme in words that are equal exactly when two files agree.
std::map<std::string, std::string> schemes_by_target(const Declaration& declaration, bool with_group_size) {
  std::map<std::string, std::string> claims{
      {"the KV cache", std::string(declaration.cache != nullptr ? declaration.cache->name : "floats")}};
  for (const SchemeGroup& group : declaration.groups) {
    std::string text = with_group_size ? describe(group.scheme) : group.scheme.name;
    text += declaration.layout->variant_note(group.variant);
    if (group.targets.empty()) claims.emplace("the weights", text);
    for (const std::string& target : group.targets) claims.emplace(target, text);
  }
  return claims;
}

std::string difference(const Declaration& first, const Declaration& other) {
  if (first.layout->family() != other.layout->family() && !first.layout->is_restated_by(first, other)) {
    return fmt::format("the layout is {} here and {} there", other.layout->family(), first.layout->family());
  }
  if (!first.unsupported.empty() || !other.unsupported.empty()) return "";
  const bool with_group_size = first.states_group_size && other.states_group_size;
  auto here = schemes_by_target(other, with_group_size);
  auto there = schemes_by_target(first, with_group_size);
  for (const auto& [subject, text] : there) here.emplace(subject, "floats");
  for (const auto& [subject, text] : here) {
    const std::string& theirs = there.emplace(subject, "floats").first->second;
    if (theirs != text) return fmt::format("it gives {} as {}, not {}", subject, text, theirs);
  }
  return "";
}

bool names_embedding_class(const std::string& target) {
  return target.ends_with("Embedding") && !target.starts_with("re:");
}

void note_unwritten(Declaration& declaration) {
  for (const auto& [scheme, targets, variant] : declaration.groups) {
    const Element& element = scheme.weights.element;
    if (element == kInt2 || element == kInt3) {
      if (scheme.inputs) declaration.only_reads(fmt::format("{} weights with rounded activations", element.name));
    } else if (!contains(std::array{kE4M3, kE2M1, kInt4, kInt8}, element)) {
      declaration.only_reads(fmt::format("{} weights", element.name));
    }
    if (scheme.inputs && scheme.inputs->zero_point) declaration.only_reads("zero points for activations");
  }
  if (declaration.cache_per_head) declaration.only_reads("cache scales per head");
  if (declaration.rounds_queries) declaration.only_reads("scales for queries");
}

}  // namespace

void Declaration::attempt(const std::function<void()>& read, const std::vector<std::string>& targets) {
  try {
    read();
  } catch (const Error& error) {
    unsupported.push_back(error.problem());
    append(unread_targets, targets);
  }
}

void Declaration::only_reads(const std::string& what) {
  if (unwritten.empty()) unwritten = what;
  if (dialect.empty()) dialect = what;
}

void Declaration::cannot_run(const std::string& place, const std::string& cause) {
  unemulated.push_back(
      {.file = file,
       .place = place,
       .cause = cause,
       .remedy = "evaluate it in its engine; `verify`, `quantize` and `convert --layout plain` take it"});
  only_reads("such a way of running");
}

void Declaration::add(SchemeGroup group) {
  const auto known = std::ranges::find_if(groups, [&](const SchemeGroup& other) {
    return other.scheme == group.scheme && other.variant == group.variant && !other.targets.empty();
  });
  if (known != groups.end() && !group.targets.empty()) return append(known->targets, group.targets);
  groups.push_back(std::move(group));
}

std::string quant_algo_of(const Declaration& declaration) {
  const std::vector<SchemeGroup>& groups = declaration.groups;
  if (groups.empty() || !declaration.mix.empty()) return declaration.mix;
  return groups.size() > 1 || declaration.says_mixed ? std::string(kMixedPrecision) : groups[0].scheme.name;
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
    note_unwritten(declaration);
    return declaration;
  }
  const Field method = entry["quant_method"];
  if (!method.present()) return std::nullopt;
  method.fail(fmt::format("tare cannot read checkpoints quantized by \"{}\"", method.string()),
              "use the unquantized model, or a checkpoint in one of the layouts " + layout_names(true));
}

std::vector<Declaration> read_declarations(const Path& folder, const Field& config) {
  std::vector<Declaration> declarations;
  if (auto declaration = read_declaration(config)) declarations.push_back(*std::move(declaration));
  for (const std::string_view name : names_in_all_layouts(&LayoutTraits::config_files)) {
    if (!path_exists(folder / name)) continue;
    auto declaration = read_declaration(Field::read(file_in_model(folder, name)));
    if (!declaration) continue;
    const bool leads = std::ranges::any_of(all_layouts(), [&](const Layout* layout) {
      return layout->traits().prefers_own_file && contains(layout->traits().config_files, name);
    });
    declarations.insert(leads ? declarations.begin() : declarations.end(), *std::move(declaration));
  }
  if (declarations.size() > 1) {
    declarations[0].restated = declarations[0].layout->is_restated_by(declarations[0], declarations[1]);
  }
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
  const auto add = [&](const std::vector<std::string>& targets, const SchemeGroup* group) {
    for (const std::string& target : targets) {
      if (names_embedding_class(target) && !of_embeddings_) of_embeddings_ = group;
      patterns_.emplace_back(target);
      groups_.push_back(group);
    }
  };
  add(declaration.unread_targets, nullptr);
  for (const SchemeGroup& group : declaration.groups) {
    if (group.targets.empty() && of_the_rest_ == nullptr) of_the_rest_ = &group;
    add(group.targets, &group);
  }
  for (size_t i = 0; i < patterns_.size(); ++i) index_.add(patterns_[i], i);
}

const SchemeGroup* GroupFinder::find(const std::string& module) const {
  const ModuleName name(module);
  const SchemeGroup* found = of_embeddings_ && names_embedding(leaf_of(module)) ? *of_embeddings_ : of_the_rest_;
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
