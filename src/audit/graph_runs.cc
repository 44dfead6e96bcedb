// Some faults of an ONNX model show only once ONNX Runtime has fused its nodes, and runs them.
#include "audit/graph_checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"
#include "graph/quantize/file_check.h"

namespace tare {
namespace {

using Outputs = std::vector<Tensor>;

// Returns nothing if the run fails, and leaves the cause in `failure`.
std::optional<Outputs> run_on_noise(const Session& session, const OnnxModel& ports, std::string& failure) {
  try {
    NodeRunner runner(ports);
    return session.run(noise_for(ports.graph.inputs, runner), mapped(ports.graph.outputs, &Port::name));
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
    failure = error.problem().cause;
    return std::nullopt;
  }
}

bool has_same_ports(const OnnxModel& model, const OnnxModel& source, Findings& findings) {
  const auto describe = [](const Port& port) { return fmt::format("{} ({})", port.name, element_name(port.type)); };
  bool same = true;
  for (const auto ports : {&Graph::inputs, &Graph::outputs}) {
    const std::vector<std::string> own = mapped(model.graph.*ports, describe);
    const std::vector<std::string> wanted = mapped(source.graph.*ports, describe);
    if (std::ranges::is_permutation(own, wanted)) continue;
    // Processors change a port's type, and keep its name.
    findings.add({!std::ranges::is_permutation(model.graph.*ports, source.graph.*ports, {}, &Port::name, &Port::name),
                  model.file, "",
                  fmt::format("its {} are {}, and the source's are {}", ports == &Graph::inputs ? "inputs" : "outputs",
                              some_of(own), some_of(wanted))});
    same = false;
  }
  return same;
}

}  // namespace

std::optional<double> audit_runs(const OnnxModel& model, const OnnxModel* source, Findings& findings) {
  const bool compares = source != nullptr && has_same_ports(model, *source, findings);
  const OnnxModel& ports = compares ? *source : model;
  const bool may_not_end = has_node(model.graph, [](const Node& node) { return node.is("Loop"); });
  std::string failure = "a Loop need not end on noise";
  const auto run = [&](const OnnxModel& own, bool optimized) {
    const Session session(own.file, optimized);
    return may_not_end ? std::nullopt : run_on_noise(session, ports, failure);
  };
  std::optional<Outputs> plain;
  std::optional<Outputs> fused;
  std::optional<Outputs> wanted;
  if (compares) wanted = run(*source, true);
  if (!findings.attempt([&] { std::tie(plain, fused) = std::pair{run(model, false), run(model, true)}; }))
    return std::nullopt;
  // The noise may not suit the model, so a failure counts only if it is the quantization's.
  if (!fused && (plain || wanted || failure.find("uantizeLinear") != std::string::npos)) {
    findings.error(model.file, "", failure);
  } else if (!fused) {
    findings.skip("whether it runs", "on made-up inputs, " + printable(failure, 200));
  }
  if (!fused || !wanted) return std::nullopt;
  double cosine = 1;
  for (size_t i = 0; i < fused->size(); ++i) cosine = std::min(cosine, Agreement((*wanted)[i], (*fused)[i]).cosine());
  return cosine;
}

}  // namespace tare
