// DeepSeek-V3's multi-token prediction (MTP), as vLLM runs it: with the first MTP layer, and the main model's embedding
// and head.
#include "eval/draft_head.h"
#include "kernels/convert.h"
#include "kernels/rows.h"

namespace tare {
namespace {

class MtpHead final : public DraftHead {
 public:
  MtpHead(Decoder& main, const WeightSource& source, DType compute, int64_t& room)
      : main_(main),
        scope_(main.model().layer_scope(main.model().layers.size())),
        join_{Role::kEmbedding, {scope_.linear("eh_proj", scope_.width, 2 * scope_.width)}},
        cache_(source, compute, room) {
    Inventory parts;
    declare_ends(parts);
    for (const Branch& branch : layer()) branch.declare(scope_, parts);
    parts.check_in(source, [](Problem problem) {
      problem.remedy = "--speculate mtp needs the MTP layer as it was published; ngram needs no weights";
      throw Error(problem);
    });
  }

  int64_t width() const override { return scope_.width; }
  int64_t vocabulary() const override { return main_.model().vocabulary; }
  void read(ConstMatrix features, Matrix states) override { copy_into(features, states); }

  void step(const Batch& batch, Matrix states) override {
    with_ends([&](Pass& pass) {
      Pass::Scratch scratch(pass);
      const Matrix both = scratch.matrix(states.rows, 2 * width());
      const Matrix embedded = both.with_cols({0, width()});
      main_.look_up(batch.tokens, embedded);
      for (size_t index = 0; index < batch.sequences.size(); ++index) {
        if (batch.first_position(index) == 0) set_to_zero(embedded.with_rows({batch.sequences[index].first, 1}));
      }
      norm("enorm").apply(scope_, width(), pass, embedded);
      norm("hnorm").apply(scope_, width(), pass, states, both.with_cols({width(), width()}));
      pass.project(join_, both, {states});
    });
    run_layer(layer(), scope_, cache_, batch, states);
    with_ends([&](Pass& pass) { norm("shared_head.norm").apply(scope_, width(), pass, states); });
    advance_states(batch);
  }

  void logits(ConstMatrix states, Matrix out) override { main_.multiply_head(states, out); }

 private:
  const Layer& layer() const { return main_.model().draft_layers[0]; }
  Norm norm(const char* name) const { return main_.model().final_norm.named(name); }

  void declare_ends(Inventory& parts) const {
    for (const char* name : {"enorm", "hnorm", "shared_head.norm"}) norm(name).declare(scope_, scope_.width, parts);
    parts.add(join_);
  }
  void with_ends(const std::function<void(Pass&)>& work) {
    cache_.use("", [&](Inventory& parts) { declare_ends(parts); }, work);
  }

  Decoder& main_;
  Scope scope_;
  Site join_;
  WeightCache cache_;
};

}  // namespace

std::unique_ptr<DraftHead> open_mtp_head(Decoder& main, const WeightSource& source, DType compute, int64_t& room) {
  if (!main.model().draft_layers.empty()) return std::make_unique<MtpHead>(main, source, compute, room);
  throw Error({.file = source.folder(),
               .place = "--speculate mtp",
               .cause = "this model has no layer for multi-token prediction in DeepSeek's form, the one that tare runs",
               .remedy = "use ngram, or eagle with a --draft head"});
}

}  // namespace tare
