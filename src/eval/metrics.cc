#include "eval/metrics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "eval/head_tile.h"
#include "kernels/softmax.h"

namespace tare {
namespace {

// Some consecutive positions, and a tile of the vocabulary.
struct Patch {
  Range tile;
  int64_t first_position;
  std::span<const int32_t> next;  // This has the token after each position, as far as there is one.
};

// What one model's logits have shown of each position so far.
class Scorer {
 public:
  Scorer(const FinalStates& model, int64_t rows) : model_(model), tallies_(rows), next_logits_(rows) {}

  void tally(ConstMatrix logits, ConstMatrix other, const Patch& patch) {
    const auto& [tile, first_position, next] = patch;
    tally_logits(logits, other, tile.first, std::span(tallies_).subspan(first_position, logits.rows));
    pick_logits(logits, tile.first, next, std::span(next_logits_).subspan(first_position, logits.rows));
  }

  const Path& folder() const { return model_.source.folder(); }
  const LogitTally& at(int64_t position) const { return tallies_[position]; }
  double loss(int64_t position) const { return tallies_[position].log_partition() - next_logits_[position]; }

 private:
  const FinalStates& model_;
  std::vector<LogitTally> tallies_;
  std::vector<float> next_logits_;
};

// Loads each tile of the vocabulary in turn, and then visits every batch's rows.
void for_each_patch(std::span<const Batch> batches, int64_t vocabulary, const std::function<void(Range tile)>& load,
                    const std::function<void(size_t batch, Range rows, const Patch&)>& visit,
                    const ProgressSink& sink) {
  int64_t positions = 0;
  for (const Batch& batch : batches) positions += batch.size();
  Progress progress(sink, "scoring", static_cast<double>(vocabulary * positions));
  for (const Range tile : cut(vocabulary, HeadTile::kTokens)) {
    load(tile);
    int64_t first_position = 0;
    for (size_t index = 0; index < batches.size(); ++index) {
      for (const Range rows : cut(batches[index].size(), kTokensAtOnce)) {
        visit(index, rows,
              {tile, first_position + rows.first, std::span(batches[index].tokens).subspan(rows.first + 1)});
      }
      first_position += batches[index].size();
      progress.advance(static_cast<double>(tile.count * batches[index].size()));
    }
  }
  progress.finish();
}

// The sequences that this rank scores, each as the rows whose predictions count. Only those `within` a range of
// positions in their sequence do.
struct Sequences {
  Sequences(std::span<const Batch> batches, const Ranks& all, Range within = {0, INT32_MAX}) : ranks(all) {
    for (const Batch& batch : batches) {
      for (const Range sequence : batch.sequences) {
        std::vector<int64_t> counted;
        for (int64_t at = within.first; at < std::min(within.end(), sequence.count - 1); ++at) {
          if (batch.scored.empty() || batch.scored[sequence.first + at + 1])
            counted.push_back(rows + sequence.first + at);
        }
        positions += std::ssize(counted);
        if (!counted.empty()) own.push_back(std::move(counted));
      }
      rows += batch.size();
    }
  }

  const Ranks& ranks;
  std::vector<std::vector<int64_t>> own;
  int64_t rows = 0;
  int64_t positions = 0;  // A sequence's last position is not scored, and not counted here.
};

// Positions within a sequence are not independent, so the error is that of a ratio of sums over sequences.
Estimate mean_over(const Sequences& sequences, const std::function<double(int64_t position)>& value) {
  std::vector<double> sums;
  std::vector<double> counts;
  for (const std::vector<int64_t>& sequence : sequences.own) {
    double& sum = sums.emplace_back();
    for (const int64_t position : sequence) sum += value(position);
    counts.push_back(static_cast<double>(sequence.size()));
  }
  sums = sequences.ranks.concatenate(sums);
  counts = sequences.ranks.concatenate(counts);
  const double positions = std::accumulate(counts.begin(), counts.end(), 0.0);
  const double mean = std::accumulate(sums.begin(), sums.end(), 0.0) / positions;
  if (sums.size() == 1) return {mean, std::numeric_limits<double>::quiet_NaN()};
  double squares = 0;
  for (size_t i = 0; i < sums.size(); ++i) squares += std::pow(sums[i] - (mean * counts[i]), 2);
  const auto count = static_cast<double>(sums.size());
  return {mean, std::sqrt(squares * count / (count - 1)) / positions};
}

Estimate perplexity(const Sequences& sequences, const Scorer& scorer) {
  const Estimate loss = mean_over(sequences, [&](int64_t position) { return scorer.loss(position); });
  if (!std::isfinite(loss.mean)) {
    throw Error({.file = scorer.folder(),
                 .cause = "its logits are NaN or infinite on this text",
                 .remedy = "check the weights of its head and last norm"});
  }
  return {std::exp(loss.mean), std::exp(loss.mean) * loss.standard_error};
}

// Returns the upper end of a 95% interval for the mean. One sequence has no error of its own and a few may agree by
// luck, so the error is at least that of as many independent positions.
double upper_bound_of_mean(const Sequences& sequences, int64_t positions,
                           const std::function<double(int64_t position)>& value) {
  const Estimate estimate = mean_over(sequences, value);
  const double variance =
      mean_over(sequences, [&](int64_t position) { return std::pow(value(position) - estimate.mean, 2); }).mean;
  const double independent = std::sqrt(variance / static_cast<double>(std::max<int64_t>(positions - 1, 1)));
  return estimate.mean + (1.96 * std::fmax(estimate.standard_error, independent));
}

Comparison compare(const Sequences& sequences, int64_t positions, const Scorer& model, const Scorer& source) {
  const auto kl = [&](int64_t position) { return kl_divergence(source.at(position), model.at(position)); };
  const auto agrees = [&](int64_t position) { return source.at(position).top_token == model.at(position).top_token; };
  const auto added_loss = [&](int64_t position) { return model.loss(position) - source.loss(position); };
  Comparison comparison{mean_over(sequences, kl), mean_over(sequences, agrees).mean, perplexity(sequences, source)};
  comparison.most_kl = upper_bound_of_mean(sequences, positions, kl);
  comparison.most_perplexity =
      comparison.source_perplexity.mean * std::exp(upper_bound_of_mean(sequences, positions, added_loss));
  return comparison;
}

std::vector<PositionKl> kl_by_position(std::span<const Batch> batches, const Ranks& ranks, int64_t positions,
                                       const Scorer& model, const Scorer& source) {
  constexpr int64_t kFirstRange = 128;
  const auto kl = [&](int64_t position) { return kl_divergence(source.at(position), model.at(position)); };
  std::vector<PositionKl> ranges;
  for (Range range{0, kFirstRange}; positions > 0; range = {range.end(), range.end()}) {
    const Sequences part(batches, ranks, range);
    const int64_t scored = ranks.sum(part.positions);
    if (scored > 0) ranges.push_back({range, scored, mean_over(part, kl)});
    positions -= scored;
  }
  return ranges;
}

}  // namespace

DType head_compute(const WeightSource& source, const MatrixSpec& head, DType compute) {
  return source.is_quantized(head) || source.find(head.weight_name())->dtype == DType::kBf16 ? compute : DType::kF32;
}

int64_t measuring_memory(const MatrixSpec& head, int64_t tokens) {
  constexpr int64_t kFloat = sizeof(float);
  const int64_t tile =
      kFloat * (((3 * HeadTile::kTokens) + kTokensAtOnce) * head.cols + (kTokensAtOnce * HeadTile::kTokens));
  return 2 * (tile + (tokens * static_cast<int64_t>(sizeof(LogitTally) + kFloat + sizeof(int64_t))));
}

Metrics measure(std::span<const Batch> batches, const FinalStates& model, const FinalStates* source, const Ranks& ranks,
                const ProgressSink& sink) {
  const Sequences scored(batches, ranks);
  Scorer model_scorer(model, scored.rows);
  std::optional<Scorer> source_scorer;
  if (source != nullptr) source_scorer.emplace(*source, scored.rows);
  HeadTile model_head(model);
  HeadTile source_head(source != nullptr ? *source : model);
  ConstMatrix model_states;
  ConstMatrix source_states;
  std::array<Buffer, 4> memory;
  const auto load = [&](Range tile) {
    model_head.load(tile);
    if (source != nullptr) source_head.load(tile);
  };
  const auto score = [&](size_t batch, Range rows, const Patch& patch) {
    if (rows.first == 0) model_states = model.states(batch, memory[2]);
    const ConstMatrix logits = model_head.logits(model_states.with_rows(rows), memory[0]);
    model_scorer.tally(logits, {}, patch);
    if (source == nullptr) return;
    if (rows.first == 0) source_states = source->states(batch, memory[3]);
    source_scorer->tally(source_head.logits(source_states.with_rows(rows), memory[1]), logits, patch);
  };
  for_each_patch(batches, model.head.rows, load, score, sink);

  Metrics metrics{ranks.sum(scored.positions)};
  metrics.perplexity = perplexity(scored, model_scorer);
  if (!source_scorer) return metrics;
  metrics.comparison = compare(scored, metrics.positions, model_scorer, *source_scorer);
  metrics.kl_by_position = kl_by_position(batches, ranks, metrics.positions, model_scorer, *source_scorer);
  return metrics;
}

std::vector<Comparison> compare_each(std::span<const Batch> batches, std::span<const FinalStates::States> models,
                                     const FinalStates& source, const ProgressSink& sink) {
  const Ranks alone;
  const Sequences scored(batches, alone);
  // The source's tally holds its gap to one model, so each model needs one of those too.
  std::vector<Scorer> scorers(2 * models.size(), Scorer(source, scored.rows));
  HeadTile head(source);
  std::array<Buffer, 2> memory;
  Buffer spilled;
  const auto score = [&](size_t batch, Range rows, const Patch& patch) {
    const ConstMatrix source_logits = head.logits(source.states(batch, spilled).with_rows(rows), memory[0]);
    for (size_t i = 0; i < models.size(); ++i) {
      const ConstMatrix logits = head.logits(models[i](batch, spilled).with_rows(rows), memory[1]);
      scorers[2 * i].tally(logits, {}, patch);
      scorers[(2 * i) + 1].tally(source_logits, logits, patch);
    }
  };
  for_each_patch(batches, source.head.rows, [&](Range tile) { head.load(tile); }, score, sink);

  std::vector<Comparison> comparisons;
  comparisons.reserve(models.size());
  for (size_t i = 0; i < models.size(); ++i) {
    comparisons.push_back(compare(scored, scored.positions, scorers[2 * i], scorers[(2 * i) + 1]));
  }
  return comparisons;
}

}  // namespace tare
