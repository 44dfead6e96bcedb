// What llama.cpp loads, and Ollama, which has its own copy of it. Both read only GGUF, and run on a CPU or any GPU.
#include <algorithm>

#include "engines/terms.h"
#include "layouts/gguf/output.h"
#include "model/family.h"

namespace tare {
namespace llama_cpp_rules {

Model model_of(const Usage& usage) {
  Model model = declare_model(usage.config);
  model.separate_experts();
  return model;
}

class LlamaCpp : public Engine {
 public:
  std::string_view name() const override { return "llama.cpp"; }
  std::string_view title() const override { return "llama.cpp"; }
  std::string_view version() const override { return "b9222"; }

  bool is_server() const override { return false; }
  bool reads_gguf() const override { return true; }

  Verdict judge_family(const Usage& usage) const override {
    const std::string objection = gguf_objection(usage.config, model_of(usage));
    return objection.empty() ? Verdict() : refuses(objection);
  }
  Verdict judge(const Usage& /*usage*/, const Gpu& /*gpu*/, int /*ranks*/) const override { return {}; }

  std::string_view serve_command() const override { return "llama-server --model"; }
  std::string served_file(const std::string& first_weights_file) const override { return first_weights_file; }
  std::string serve_options(const Usage& /*usage*/, const Gpu* /*gpu*/, int /*ranks*/) const override { return ""; }
};

class Ollama final : public LlamaCpp {
 public:
  std::string_view name() const override { return "ollama"; }
  std::string_view title() const override { return "Ollama"; }
  std::string_view version() const override { return "0.24"; }

  Verdict judge_family(const Usage& usage) const override {
    if (Verdict verdict = LlamaCpp::judge_family(usage); !verdict.loads()) return verdict;
    const Model model = model_of(usage);
    const GgufModel described = describe_as_gguf(usage.config, model);
    const std::string& name = described.architecture;
    const auto is = [&](std::initializer_list<std::string_view> names) { return contains(names, name); };
    if (is({"mistral4", "glm-dsa", "kimi-linear"})) return refuses("it lacks the architecture " + name);
    if (is({"qwen3vl", "qwen3vlmoe"})) return refuses("it needs this architecture's vision tower");
    const auto is_oblong = [](const GgufEntry& entry) {
      return entry.name.ends_with("attn_output.weight") && entry.shape[0] != entry.shape[1];
    };
    if (is({"glm4"}) && std::ranges::any_of(described.entries, is_oblong))
      return refuses("it needs heads that are together as wide as the model");
    if (is({"llama4", "cohere2", "gemma3", "gemma4", "gpt-oss", "nemotron_h_moe"}))
      return not_known("a tiny model of the architecture " + name + " did not give llama.cpp's results in it");
    return {};
  }

  Verdict judge(const Usage& usage, const Gpu& /*gpu*/, int /*ranks*/) const override {
    if (usage.files > 1) return refuses("it does not read a model that is split into several files");
    const auto is_nvfp4 = [](const Use& use) { return use.is({"NVFP4"}); };
    return std::ranges::any_of(usage.uses, is_nvfp4) ? refuses("it lacks the type NVFP4") : Verdict();
  }

  std::string_view serve_command() const override { return "ollama create NAME --file"; }
  std::string served_file(const std::string& /*first_weights_file*/) const override { return kModelfile; }
};

}  // namespace llama_cpp_rules

const Engine& llama_cpp() {
  static const llama_cpp_rules::LlamaCpp kEngine;
  return kEngine;
}

const Engine& ollama() {
  static const llama_cpp_rules::Ollama kEngine;
  return kEngine;
}

}  // namespace tare
