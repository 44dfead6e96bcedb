#include "engines/engine.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"

namespace tare {

const Declaration& Engine::follows(std::span<const Declaration> declarations) const {
  const auto in_config = std::ranges::find_if(
      declarations, [](const Declaration& declaration) { return Path(declaration.file).filename() == "config.json"; });
  return in_config != declarations.end() ? *in_config : declarations[0];
}

const Engines& all_engines() {
  static const Engines kAll{&tensorrt_llm(), &vllm(), &sglang(), &transformers(), &llama_cpp(), &ollama()};
  return kAll;
}

Engines engines_for(const Layout& layout) {
  Engines engines = all_engines();
  std::erase_if(engines, [&](const Engine* engine) { return engine->reads_gguf() != layout.is_gguf(); });
  return engines;
}

const Engine* find_engine(std::string_view name) {
  const std::string wanted = lower_case(name);
  const auto found = std::ranges::find_if(all_engines(), [&](const Engine* engine) {
    return engine->name() == wanted || lower_case(engine->title()) == wanted;
  });
  return found != all_engines().end() ? *found : nullptr;
}

std::vector<std::string> names_of_engines(const Engines& engines) {
  return mapped<std::string>(engines, &Engine::name);
}

std::vector<std::string> titles_of(const Engines& engines) { return mapped<std::string>(engines, &Engine::title); }

std::string describe(const Engine& engine, const Verdict& verdict, const std::string& what) {
  if (verdict.answer == Answer::kNotKnown) {
    return fmt::format("it is not known whether {} loads {}, because {}", engine.title(), what, verdict.reason);
  }
  return fmt::format("{} does not load {}, because {}", engine.title(), what, verdict.reason);
}

}  // namespace tare
