// Checks that each engine loads a checkpoint, and builds every linear as it is stored.
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "audit/checks.h"
#include "base/strings.h"
#include "engines/exclusion_list.h"

namespace tare {
namespace {

// One engine's reading of the exclusions. Without an engine, names are read as tare's own --exclude reads them.
struct Reading {
  Reading(const Checkpoint& checkpoint, const Engine* reader)
      : engine(reader),
        list(engine != nullptr ? engine->follows(checkpoint.declarations) : checkpoint.declarations[0]),
        groups(list.declaration()) {}

  // Says how the engine would build the module otherwise than it is stored. Empty if it would not.
  std::string fault(const StoredModule& unit) const {
    const std::string file = file_name(list.declaration().file);
    if (!(engine != nullptr ? engine->builds(list, unit) : list.concerns(unit))) return "";
    const std::string* entry = unit.place == Place::kTower ? tower_excluder(unit) : excluder(unit);
    if (unit.floats == 0 && entry != nullptr) {
      return fmt::format("it is quantized, but \"{}\" in {} excludes it", *entry, file);
    }
    if (engine != nullptr && engine->counts_unstored_members() && entry != nullptr && !unit.unstored_member.empty() &&
        excluder({unit.name, {unit.unstored_member}, unit.role}) == nullptr) {
      return fmt::format("{} excludes it but not {}, which {} counts as a part of it", file, unit.unstored_member,
                         engine->title());
    }
    if (unit.quantized > 0 || entry != nullptr || groups.find(unit.members[0]) == nullptr ||
        !(engine != nullptr ? engine->expects_codes(list, unit) : list.expects_codes(unit))) {
      return "";
    }
    return fmt::format("it is not quantized, but nothing in {} excludes it", file);
  }

  const std::string* excluder(const EngineModule& unit) const {
    return engine != nullptr ? engine->excluder(list, unit) : list.loosely(unit);
  }

  // Each engine names a tower's modules in its own way, so any entry that could mean the linear counts.
  const std::string* tower_excluder(const StoredModule& unit) const {
    if (unit.quantized > 0) return list.loosely(unit);
    for (const std::string& name : {unit.name, "model." + unit.name, unit.name.substr(unit.name.find('.') + 1)}) {
      const EngineModule renamed{name, {name}, unit.role};
      if (const std::string* entry = either(list.loosely(renamed), excluder(renamed))) return entry;
    }
    return nullptr;
  }

  const Engine* engine;
  ExclusionList list;
  GroupFinder groups;
};

}  // namespace

void audit_exclusions(const Checkpoint& checkpoint, const Engines& targets, Claims& claims, Findings& findings) {
  if (checkpoint.declarations.empty()) return;
  const bool has_list = checkpoint.layout().traits().lists_exclusions;
  std::deque<Reading> readings;
  for (const Claim& claim : claims.all) {
    const bool may_load = claim.verdict.answer <= Answer::kNotKnown && claim.of_format.loads();
    if (may_load) readings.emplace_back(checkpoint, claim.engine);
  }
  const auto is_asked = [&](const Reading& reading) {
    return reading.engine == nullptr || targets.empty() || contains(targets, reading.engine);
  };
  if (std::ranges::none_of(readings, is_asked)) readings.emplace_back(checkpoint, nullptr);
  for (const StoredModule& unit : stored_modules(checkpoint)) {
    if (!has_list && unit.place != Place::kDecoder) continue;
    const bool is_certain = unit.quantized > 0 || (!unit.unclear && has_list);
    std::map<std::string, Engines> faults;
    for (const Reading& reading : readings) {
      const std::string fault = reading.fault(unit);
      if (fault.empty()) continue;
      if (is_asked(reading)) faults[fault].push_back(reading.engine);
      // Engines build an MTP layer only for speculative decoding, so a fault there does not stop the load.
      if (is_certain && reading.engine != nullptr && unit.place != Place::kDraft &&
          claims.of(*reading.engine).verdict.answer <= Answer::kNotKnown) {
        claims.deny(*reading.engine, fmt::format("of {}: {}", unit.name, fault));
      }
    }
    for (const auto& [fault, engines] : faults) {
      findings.add(
          {is_certain, unit.tensor.file, unit.tensor.name,
           engines[0] == nullptr ? fault : fmt::format("{}, as read by {}", fault, comma_list(titles_of(engines)))});
    }
  }
}

Claims audit_engines(const Checkpoint& checkpoint, const Engines& targets, const Gpu* gpu, Findings& findings) {
  Claims claims(usage_of(checkpoint), gpu);
  const std::string& file =
      checkpoint.declarations.empty() ? checkpoint.config.file() : checkpoint.declarations[0].file;
  for (const Engine* engine : targets) {
    const Verdict& verdict = claims.of(*engine).verdict;
    const std::string what = fmt::format("this checkpoint in the {} layout", checkpoint.layout().name());
    if (!verdict.loads()) findings.error(file, "", describe(*engine, verdict, what));
  }
  const auto is_open = [](const Claim& claim) { return claim.verdict.answer == Answer::kNotKnown; };
  if (targets.empty() && claims.engines().empty() && std::ranges::any_of(claims.all, is_open)) {
    findings.skip("whether it loads", "no engine is known to load it");
  }
  if (!checkpoint.layout().is_gguf())
    findings.attempt([&] { audit_exclusions(checkpoint, targets, claims, findings); });
  return claims;
}

}  // namespace tare
