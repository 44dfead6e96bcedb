// The programs that load checkpoints. All that tare knows of one is in its own file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engines/exclusion_list.h"
#include "engines/gpu.h"
#include "engines/usage.h"

namespace tare {

// The answers run from best to worst. Reports give the last two as "does not load".
enum class Answer : uint8_t {
  kLoads,
  kNotKnown,
  kRefuses,
  kMisreads,  // It raises no error, and computes something else.
};

struct Verdict {
  Answer answer = Answer::kLoads;
  std::string reason;  // It completes "vLLM does not load it, because".
  std::string spare;   // An --exclude pattern that would fix it, if a few layers are the only cause.

  bool loads() const { return answer == Answer::kLoads; }
  // Keeps the worse of the two, or else the first.
  Verdict& operator&=(Verdict other) {
    if (other.answer > answer) *this = std::move(other);
    return *this;
  }
};

inline Verdict not_known(std::string reason) { return {Answer::kNotKnown, std::move(reason)}; }
inline Verdict fails(bool silently, std::string reason, std::string spare = "") {
  return {silently ? Answer::kMisreads : Answer::kRefuses, std::move(reason), std::move(spare)};
}
inline Verdict refuses(std::string reason, std::string spare = "") {
  return {Answer::kRefuses, std::move(reason), std::move(spare)};
}
inline Verdict misreads(std::string reason, std::string spare = "") {
  return {Answer::kMisreads, std::move(reason), std::move(spare)};
}

// How an engine multiplies by a quantized layer.
struct Product {
  std::optional<Format> inputs;  // None where they stay floats.
  bool power_of_two = false;     // It requantizes FP8 tiles to scales that are powers of two.
  bool unifies_scales = false;   // It requantizes a fused layer to its members' largest scale.
};

// How an engine runs a quantized KV cache.
struct CacheRun {
  // Some attention kernels round the queries to the cache's format too, and no checkpoint here has a scale for them.
  enum class Queries : uint8_t { kFloats, kAtOne, kAtKeyScale };

  bool reads_scales = true;  // If false, it uses scales of 1.
  Queries queries = Queries::kFloats;
};

class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;  // As --target takes it.
  virtual std::string_view title() const = 0;
  virtual std::string_view version() const = 0;  // The release that the rules describe.
  // A server holds the model on its GPUs as it is stored, and splits it by tensor parallelism.
  virtual bool is_server() const { return true; }
  // An engine is asked either about GGUF or about the other layouts.
  virtual bool reads_gguf() const { return false; }

  // Whether it has code for the model, whose family tare knows.
  virtual Verdict judge_family(const Usage& usage) const = 0;
  // Whether it takes the layout, the schemes and the shapes, given that code. The heads and the layers' sizes divide
  // among the ranks. Before a model is opened, its family is empty and the uses have no shapes.
  virtual Verdict judge(const Usage& usage, const Gpu& gpu, int ranks) const = 0;
  // A rank's share of the layer is a multiple of this. It is less than the format's block where the engine repeats the
  // scales over smaller ones.
  virtual int64_t finest_block(const Use& use, const Usage& /*usage*/) const { return use.scheme.weights.block; }
  // Sets the safeguards without which it would take the plan's exclusions to mean something else.
  virtual void clarify_exclusions(Plan& /*plan*/) const {}
  // Sets the safeguard that makes it refuse a checkpoint, if it has one.
  virtual void force_refusal(Safeguards& /*safeguards*/) const {}

  // These two say what it computes for a checkpoint that it loads.
  virtual Product product(const Use& use, const Usage& /*usage*/, const Gpu& /*gpu*/) const {
    return {use.scheme.inputs};
  }
  virtual CacheRun cache_run(const Usage& /*usage*/, const Gpu& /*gpu*/) const { return {}; }

  // Returns the config file that it follows.
  virtual const Declaration& follows(std::span<const Declaration> declarations) const;
  // Says why it would not see that the checkpoint is quantized. Empty if it would.
  virtual std::string overlooks_config(const Checkpoint& /*checkpoint*/) const { return ""; }
  // Whether it builds the module by what that file says.
  virtual bool builds(const ExclusionList& list, const EngineModule& unit) const { return list.concerns(unit); }
  // Returns the entry that excludes the module, or null.
  virtual const std::string* excluder(const ExclusionList& list, const EngineModule& unit) const {
    return list.as_layout_reads(unit);
  }
  // Whether a module that is not excluded has to be quantized. Some engines go by its tensors, and some never
  // quantize its kind.
  virtual bool expects_codes(const ExclusionList& list, const EngineModule& unit) const {
    return list.expects_codes(unit);
  }
  // Whether a fused group's exclusion has to name the member that has no tensors too.
  virtual bool counts_unstored_members() const { return false; }

  // Its serve line is the command, the checkpoint and the options, each of which starts with a space. `gpu` may be
  // null.
  virtual std::string_view serve_command() const = 0;
  // Returns the file that the line names in the checkpoint's folder, or "" for the folder itself.
  virtual std::string served_file(const std::string& /*first_weights_file*/) const { return ""; }
  virtual std::string serve_options(const Usage& usage, const Gpu* gpu, int ranks) const = 0;
};

using Engines = std::vector<const Engine*>;

const Engine& tensorrt_llm();
const Engine& vllm();
const Engine& sglang();
const Engine& transformers();
const Engine& llama_cpp();
const Engine& ollama();

const Engines& all_engines();
// Returns those that are asked about this layout.
Engines engines_for(const Layout& layout);
// Finds an engine by its name or title, in any letter case. Returns null for an unknown one.
const Engine* find_engine(std::string_view name);
std::vector<std::string> names_of_engines(const Engines& engines);
std::vector<std::string> titles_of(const Engines& engines);

// "vLLM does not load it, because ...". `what` stands for "it".
std::string describe(const Engine& engine, const Verdict& verdict, const std::string& what = "it");

// Makes tare's forward pass round what the engine would on the GPU. `cache` is the scheme of the KV cache at run time,
// or null. Returns a sentence for each kind of change.
std::vector<std::string> run_as(const Engine& engine, const Gpu& gpu, const CacheScheme* cache, Checkpoint& checkpoint);

}  // namespace tare
