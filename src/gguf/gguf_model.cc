#include "gguf/gguf_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/named.h"
#include "gguf/rope_keys.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/mamba.h"
#include "model/family.h"

namespace tare {
namespace {

const std::vector<GgufArchitecture>& all_architectures() {
  static const std::vector<GgufArchitecture> kAll = [] {
    std::vector<GgufArchitecture> all = dense_architectures();
    append(all, expert_architectures());
    append(all, recurrent_architectures());
    return all;
  }();
  return kAll;
}

const GgufArchitecture* architecture_of_type(const Field& type, const Model& model) {
  const std::string name = lower_case(type.string_or(""));
  const auto found = std::ranges::find_if(all_architectures(), [&](const GgufArchitecture& architecture) {
    return contains(architecture.families, name) && (architecture.suits == nullptr || architecture.suits(model));
  });
  return found != all_architectures().end() ? &*found : nullptr;
}

// A wrapper goes by its decoder, except that Mistral 3 has an architecture of its own for Mistral's.
const GgufArchitecture* architecture_of_model(const Field& config, const Model& model) {
  if (!config["model_type"].present() || !is_known_family(config)) return nullptr;
  const GgufArchitecture* own = architecture_of_type(config["model_type"], model);
  const GgufArchitecture* text = architecture_of_type(config["text_config"]["model_type"], model);
  return text != nullptr && (own == nullptr || text->name != "llama") ? text : own;
}

const GgufArchitecture& architecture_of_files(const GgufFiles& files) {
  const Field name = files.keys["general.architecture"];
  if (const std::string kind = files.keys["general.type"].string_or("model"); kind != "model")
    name.fail(fmt::format("the file's type is {}, so it holds no model", printable(kind, 80)), "give the model's file");
  const auto found = std::ranges::find(all_architectures(), name.string(), &GgufArchitecture::name);
  if (found != all_architectures().end()) return *found;
  name.fail(fmt::format("\"{}\" is an architecture that tare does not run", printable(name.string(), 80)),
            "use a model of one of these: " + names_of(all_architectures()));
}

// A sketch has the tensors of only two experts, since a large mixture's take a second to list.
enum class Detail : uint8_t { kWhole, kSketch };

void keep_two_experts(Model& model) {
  for (Branch& branch : model.layers | std::views::join) {
    if (branch.block.as<Experts>() == nullptr) continue;
    Experts fewer = *branch.block.as<Experts>();
    fewer.count = 2;
    branch.block = {branch.block.module(), std::move(fewer)};
  }
}

GgufModel describe(const GgufArchitecture& architecture, const Field& config, Model model, const StoredModel* stored,
                   Detail detail = Detail::kWhole) {
  model.separate_experts();
  GgufModel described{.architecture = std::string(architecture.name)};
  add_gguf_keys(architecture, model, described);
  if (architecture.add_keys != nullptr) architecture.add_keys(config, model, described.keys);
  JsonObject keys;
  for (const auto& [key, value] : described.keys.items()) keys.emplace_back(described.architecture + '.' + key, value);
  described.keys = std::move(keys);
  if (stored != nullptr) described.entries = stored_rope_tensors(*stored);
  if (detail == Detail::kSketch) keep_two_experts(model);
  add_gguf_tensors(architecture, model, stored, described);
  return described;
}

Json restored_config(StoredModel& stored) {
  if (!stored.architecture().has(GgufArchitecture::kNoRope)) {
    stored.set("rope_parameters", read_rope_parameters(stored, stored.head_size()));
  }
  stored.architecture().read(stored);
  return std::move(stored.config());
}

bool takes_bias(const GgufArchitecture& architecture, const std::string& module) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) { return contains(names, module); };
  if (is_one_of({"attn_q", "attn_k", "attn_v", "attn_qkv"})) return !architecture.has(GgufArchitecture::kNoInputBias);
  if (is_one_of({"ffn_gate", "ffn_up", "ffn_down"})) return architecture.has(GgufArchitecture::kMlpBias);
  return module != "attn_output" || architecture.has(GgufArchitecture::kOutputBias);
}

// Names what llama.cpp's loader refuses, or what its graph asserts against.
std::string beyond_limits(const GgufArchitecture& architecture, const Model& model, const GgufModel& described) {
  constexpr int64_t kMost = 512;
  const auto* attention = block_in<Attention>(model);
  const auto* experts = block_in<Experts>(model);
  const auto* mamba = block_in<Mamba>(model);
  if (std::ssize(model.layers) > kMost) return fmt::format("more than {} layers", kMost);
  if (experts != nullptr && experts->count > kMost) return fmt::format("more than {} experts", kMost);
  if (experts != nullptr && experts->routing.groups == experts->count &&
      experts->routing.open_groups < experts->count) {
    return "groups of one expert";
  }
  if (mamba != nullptr && mamba->heads * mamba->head_size % mamba->state_size != 0) {
    return "a Mamba state whose size does not divide the block's width";
  }
  if (attention == nullptr && block_in<LatentAttention>(model) == nullptr) return "a model without attention";
  if (attention != nullptr) {
    const int64_t rotated = 2 * std::ssize(attention->rope.frequencies(1));
    if (rotated > 0 && rotated != attention->heads.size && !architecture.has(GgufArchitecture::kPartialRope)) {
      return "RoPE on a part of each head";
    }
    if (attention->heads.queries * attention->heads.size != model.width &&
        architecture.has(GgufArchitecture::kSquareAttention)) {
      return "heads that are together not as wide as hidden_size";
    }
  }
  for (const GgufEntry& entry : described.entries) {
    if (entry.name.ends_with(".bias") && !takes_bias(architecture, leaf_of(parent_of(entry.name)))) {
      return "the tensor " + entry.name;
    }
  }
  return "";
}

// Says what the architecture does otherwise than a model with these tensors, given those that it would load.
std::string unlike_tensors(const std::vector<GgufEntry>& own, const std::vector<GgufEntry>& loaded) {
  const auto [mine, theirs] = std::ranges::mismatch(own, loaded, [](const GgufEntry& one, const GgufEntry& two) {
    return one.name == two.name && one.shape == two.shape;
  });
  if (mine != own.end() && std::ranges::find(loaded, mine->name, &GgufEntry::name) == loaded.end()) {
    return "does not take the tensor " + mine->name;
  }
  if (theirs == loaded.end()) return "";
  const bool is_missing = mine == own.end() || mine->name != theirs->name;
  return fmt::format("needs {} {}", is_missing ? "a tensor" : "another shape of", theirs->name);
}

struct Verdict {
  std::string objection;
  std::string approximated;  // This names a setting that differs and is accepted.
  int64_t context = 0;
};

// The objection only names the setting. `restored` is the model of `config`.
Verdict compare_settings(const GgufArchitecture& architecture, const Model& model, const Model& restored,
                         const Field& config) {
  if (restored.layers.size() != model.layers.size()) return {"number of layers"};
  const std::string setting = first_difference(architecture, model, restored);
  if (setting.empty()) return {.context = restored.context};
  Json exact = config.json();
  exact.merge_patch(parse_json(architecture.approximated, JsonSyntax::kStrict, "settings"));
  return {first_difference(architecture, model, declare_model({exact, config.file()})), setting, restored.context};
}

// Writes the model's keys, reads them as llama.cpp would, and says how the result differs.
Verdict round_trip(const GgufArchitecture& architecture, const Field& config, const Model& model) {
  const GgufModel described = describe(architecture, config, model, nullptr, Detail::kSketch);
  const std::string excess = beyond_limits(architecture, model, described);
  if (!excess.empty()) return {"does not take " + excess};
  StoredModel stored(architecture, described, config.file());
  const Field read(restored_config(stored), config.file());
  const Model restored = declare_model(read);
  const std::string tensors =
      unlike_tensors(described.entries, describe(architecture, read, restored, nullptr, Detail::kSketch).entries);
  if (!tensors.empty()) return {tensors};
  Verdict verdict = compare_settings(architecture, model, restored, read);
  if (!verdict.objection.empty()) verdict.objection.insert(0, "cannot compute the model's ");
  return verdict;
}

}  // namespace

std::string gguf_objection(const Field& config, const Model& model) try {
  const GgufArchitecture* architecture = architecture_of_model(config, model);
  if (architecture == nullptr) {
    return fmt::format("tare knows no architecture of llama.cpp's for the model_type \"{}\"",
                       printable(config["model_type"].string_or(""), 80));
  }
  if (model.headless || model.classifies) return "the model has no head that predicts tokens";
  const std::string objection = round_trip(*architecture, config, model).objection;
  return objection.empty() ? "" : fmt::format("its architecture {} {}", architecture->name, objection);
} catch (const Error& error) {
  return fmt::format("its keys cannot state the model ({}: {})", error.problem().place, error.problem().cause);
}

std::vector<std::string> gguf_warnings(const Field& config, const Model& model) {
  const GgufArchitecture* architecture = architecture_of_model(config, model);
  expect(architecture != nullptr);
  const Verdict verdict = round_trip(*architecture, config, model);
  std::vector<std::string> warnings;
  if (verdict.context < model.context) {
    warnings.push_back(
        fmt::format("the file states a context of {} tokens, and not {}, since beyond that llama.cpp would attend to "
                    "keys that the model leaves out",
                    verdict.context, model.context));
  }
  if (!verdict.approximated.empty()) {
    warnings.push_back(
        fmt::format("llama.cpp only approximates this model's {} and in others like it, as it does in anyone's file",
                    verdict.approximated));
  }
  const int64_t threshold = long_rope_threshold(describe(*architecture, config, model, nullptr, Detail::kSketch));
  if (threshold > 0 && threshold < verdict.context) {
    warnings.push_back(
        fmt::format("with a context of more than {0} tokens llama.cpp takes LongRoPE's long factors for short "
                    "sequences too, as it does in anyone's file; start it with --ctx-size {0} where that is enough",
                    threshold));
  }
  return warnings;
}

GgufModel describe_as_gguf(const Field& config, const Model& model, const GgufFiles* stored) {
  if (stored != nullptr) {
    const StoredModel forms(architecture_of_files(*stored), *stored);
    return describe(forms.architecture(), config, model, &forms);
  }
  const GgufArchitecture* architecture = architecture_of_model(config, model);
  expect(architecture != nullptr);
  return describe(*architecture, config, model, nullptr);
}

std::string gguf_difference(const GgufFiles& files, const Model& source) {
  StoredModel stored(architecture_of_files(files), files);
  const Field config(restored_config(stored), files.keys.file());
  return compare_settings(stored.architecture(), source, declare_model(config), config).objection;
}

Field config_from_gguf(const GgufFiles& files) {
  StoredModel stored(architecture_of_files(files), files);
  return {restored_config(stored), files.keys.file()};
}

}  // namespace tare
