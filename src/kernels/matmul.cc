#include "kernels/matmul.h"

#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/threads.h"

namespace tare {
namespace {

using dnnl::memory;

struct Weights {
  DType dtype;
  int64_t outputs;
  int64_t inputs;
  bool packed = true;

  auto operator<=>(const Weights&) const = default;
  memory::data_type type() const { return dtype == DType::kBf16 ? memory::data_type::bf16 : memory::data_type::f32; }
  memory::desc in_layout(memory::format_tag tag) const { return {{inputs, outputs}, type(), tag}; }
};

// Creating a primitive costs far more than a small product, so each thread keeps those that it has used.
class Products {
 public:
  static Products& instance() {
    thread_local Products products;
    return products;
  }

  // Returns the layout that oneDNN chooses for a full batch, which products with any other number of rows then use too.
  // The choice can depend on the thread count, so the first one holds for every thread.
  const memory::desc& packed_layout(const Weights& weights) const {
    constexpr int64_t kUsualRows = 512;
    static std::mutex mutex;
    static std::map<Weights, memory::desc> layouts;
    const std::scoped_lock lock(mutex);
    if (!layouts.contains(weights)) {
      const memory::desc any = weights.in_layout(memory::format_tag::any);
      layouts.emplace(weights, describe(weights, any, kUsualRows, weights.outputs).weights_desc());
    }
    return layouts.at(weights);
  }

  void pack(const Weights& weights, const std::byte* rows, std::byte* packed) {
    memory from = wrap(weights.in_layout(memory::format_tag::ba), rows);
    memory to = wrap(packed_layout(weights), packed);
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
  }

  void multiply(const Weights& weights, const std::byte* packed, FloatRows in, Matrix out) {
    constexpr size_t kMostKept = 48;  // The code of each takes nearly a megabyte.
    const Key key{weights, in.rows, out.stride, thread_count()};
    if (!products_.contains(key)) {
      if (products_.size() == kMostKept) products_.clear();
      const memory::desc layout = weights.packed ? packed_layout(weights) : weights.in_layout(memory::format_tag::ab);
      const auto description = describe(weights, layout, in.rows, out.stride);
      products_.emplace(key, std::pair(description, dnnl::matmul(description)));
    }
    const auto& [description, product] = products_.at(key);
    const memory::desc scratch = description.scratchpad_desc();
    product.execute(stream_, {{DNNL_ARG_SRC, wrap(description.src_desc(), in.data)},
                              {DNNL_ARG_WEIGHTS, wrap(description.weights_desc(), packed)},
                              {DNNL_ARG_DST, wrap(description.dst_desc(), out.data)},
                              {DNNL_ARG_SCRATCHPAD,
                               wrap(scratch, scratch_.resize(static_cast<int64_t>(scratch.get_size())).data())}});
    stream_.wait();
  }

 private:
  // Experts multiply any number of rows, and oneDNN's own cache would keep the code of a thousand such products.
  Products() { dnnl::set_primitive_cache_capacity(64); }

  // The numbers are the rows, the output's stride and the threads.
  using Key = std::tuple<Weights, int64_t, int64_t, int>;

  dnnl::matmul::primitive_desc describe(const Weights& weights, const memory::desc& layout, int64_t rows,
                                        int64_t out_stride) const {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const memory::desc in({rows, weights.inputs}, weights.type(), memory::format_tag::ab);
    const memory::desc out({rows, weights.outputs}, memory::data_type::f32, memory::dims{out_stride, 1});
    return {engine_, in, layout, out, attributes};
  }

  memory wrap(const memory::desc& layout, const void* data) const { return {layout, engine_, const_cast<void*>(data)}; }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, std::pair<dnnl::matmul::primitive_desc, dnnl::matmul>> products_;
  Buffer scratch_;
};

}  // namespace

bool has_fast_bf16() {
#ifdef __x86_64__
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
#else
  return false;
#endif
}

PackedMatrix::PackedMatrix(FloatRows weights, Arena& arena)
    : dtype_(weights.dtype), outputs_(weights.rows), inputs_(weights.cols) {
  expect(dtype_ == DType::kBf16 || dtype_ == DType::kF32);
  Products& products = Products::instance();
  const Weights shape{dtype_, outputs_, inputs_};
  const auto bytes = static_cast<int64_t>(products.packed_layout(shape).get_size());
  packed_ = arena.take(bytes).data();
  products.pack(shape, weights.data, packed_);
}

void PackedMatrix::multiply(FloatRows in, Matrix out) const {
  expect(in.dtype == dtype_ && in.cols == inputs_ && out.cols == outputs_ && in.rows == out.rows);
  Products::instance().multiply({dtype_, outputs_, inputs_}, packed_, in, out);
}

void multiply_unpacked(FloatRows in, FloatRows weights, Matrix out) {
  expect(in.dtype == weights.dtype && in.cols == weights.rows && out.cols == weights.cols && in.rows == out.rows);
  Products::instance().multiply({weights.dtype, weights.cols, weights.rows, false}, weights.data, in, out);
}

}  // namespace tare
