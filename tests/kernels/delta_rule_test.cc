#include "kernels/delta_rule.h"

#include <numeric>

#include "support/kernels.h"

namespace tare {
namespace {

constexpr int64_t kKeyHeads = 2;
constexpr int64_t kValueHeads = 6;

struct Sequence {
  int64_t tokens;
  int64_t key_size;
  int64_t value_size;
  std::vector<float> a_log{-6, -3, -1, 0, 1, 3};  // From a head that forgets nothing to one that keeps nothing.
  std::vector<float> dt_bias{0, -1, -100, 0, 1, 100};
  Strided queries{tokens, kKeyHeads * key_size, 1};
  Strided keys{tokens, kKeyHeads * key_size, 2};
  Strided beta{tokens, kValueHeads, 3};
  Strided dt{tokens, kValueHeads, 4};
  Strided values{tokens, kValueHeads * value_size, 5};

  std::vector<double> unit(const Strided& vectors, int64_t token, int64_t head) const {
    std::vector<double> vector(key_size);
    double squares = 1e-6;
    for (int64_t i = 0; i < key_size; ++i) {
      vector[i] = vectors(token, (head / (kValueHeads / kKeyHeads) * key_size) + i);
      squares += vector[i] * vector[i];
    }
    for (double& value : vector) value /= std::sqrt(squares);
    return vector;
  }

  // Of one value channel, token by token.
  std::vector<double> outputs(int64_t col) const {
    const int64_t head = col / value_size;
    std::vector<double> state(key_size);
    std::vector<double> all;
    for (int64_t token = 0; token < tokens; ++token) {
      const double step = std::log1p(std::exp(static_cast<double>(dt(token, head)) + dt_bias[head]));
      for (double& value : state) value *= std::exp(-std::exp(a_log[head]) * step);
      const std::vector<double> key = unit(keys, token, head);
      const double missing = values(token, col) - std::inner_product(key.begin(), key.end(), state.begin(), 0.0);
      for (int64_t i = 0; i < key_size; ++i) state[i] += key[i] * missing / (1 + std::exp(-beta(token, head)));
      const std::vector<double> query = unit(queries, token, head);
      all.push_back(std::inner_product(query.begin(), query.end(), state.begin(), 0.0) / std::sqrt(key_size));
    }
    return all;
  }

  void apply(Range rows, Matrix out, Matrix states) {
    apply_delta_rule({kKeyHeads, a_log, dt_bias},
                     {queries.view().with_rows(rows), keys.view().with_rows(rows), beta.view().with_rows(rows),
                      dt.view().with_rows(rows)},
                     out.with_rows(rows), states);
  }
};

TEST(DeltaRule, ChunksAndCarriedStatesMatchTheRuleTokenByToken) {
  for (Sequence sequence : {Sequence{1, 1, 1}, Sequence{33, 7, 19}, Sequence{150, 32, 16}}) {
    std::vector<std::vector<double>> columns(kValueHeads * sequence.value_size);
    for (int64_t col = 0; col < std::ssize(columns); ++col) columns[col] = sequence.outputs(col);
    const auto wanted = [&](int64_t row, int64_t col) { return columns[col][row]; };
    on_each_target([&] {
      Strided whole = sequence.values;
      sequence.apply({0, sequence.tokens}, whole.view(), {});
      EXPECT_TRUE(whole.matches(wanted, 1e-5));
      for (const int64_t step : {1, 45}) {
        Strided out = sequence.values;
        std::vector<float> states(sequence.key_size * columns.size());
        for (const Range rows : cut(sequence.tokens, step)) {
          sequence.apply(rows, out.view(), {states.data(), kValueHeads * sequence.key_size, sequence.value_size});
        }
        EXPECT_TRUE(out.matches(wanted, 1e-5)) << step;
      }
    });
  }
}

}  // namespace
}  // namespace tare
