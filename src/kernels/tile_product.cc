#include "kernels/tile_product.h"

#include <map>
#include <memory>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <shared_mutex>
#include <vector>

#include "base/buffer.h"
#include "base/threads.h"

namespace tare {
namespace {

using dnnl::memory;
using Form = TileShape::Form;

// Experts multiply any number of rows, and the code for each takes nearly a megabyte.
constexpr int kMostProductsKept = 48;

const dnnl::engine& cpu_engine() {
  static const dnnl::engine kEngine = [] {
    dnnl::set_primitive_cache_capacity(kMostProductsKept);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return kEngine;
}

memory::data_type type_of(DType dtype) {
  return dtype == DType::kBf16 ? memory::data_type::bf16 : memory::data_type::f32;
}

dnnl::matmul::primitive_desc describe_product(const TileShape& shape, const memory::desc& second) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (shape.form == Form::kPackedSum) {
    dnnl::post_ops adding;
    adding.append_sum();
    attributes.set_post_ops(adding);
  }
  const memory::desc first({shape.rows, shape.depth}, type_of(shape.dtype), memory::format_tag::ab);
  const memory::desc out({shape.rows, shape.cols}, memory::data_type::f32, memory::dims{shape.out_stride, 1});
  return {cpu_engine(), first, second, out, attributes};
}

// Keeps values that are slow to make, for all threads. No lock is held while one is made.
template <class Key, class Value>
class Kept {
 public:
  explicit Kept(size_t most) : most_(most) {}

  template <class Make>
  std::shared_ptr<const Value> find_or(const Key& key, const Make& make) {
    {
      const std::shared_lock lock(mutex_);
      if (const auto found = values_.find(key); found != values_.end()) return found->second;
    }
    const ThreadLimit one(1);  // oneDNN plans for the threads that it sees.
    auto made = std::make_shared<const Value>(make());
    const std::scoped_lock lock(mutex_);
    if (values_.size() == most_) values_.clear();
    return values_[key] = std::move(made);
  }

 private:
  size_t most_;
  std::shared_mutex mutex_;
  std::map<Key, std::shared_ptr<const Value>> values_;
};

// Returns the layout that oneDNN chooses for a whole tile, which products with fewer rows then use too.
std::shared_ptr<const memory::desc> packed_layout(DType dtype, int64_t depth, int64_t cols) {
  static Kept<TileShape, memory::desc> layouts(4096);
  const TileShape whole{Form::kPacked, dtype, kTileRows, depth, cols};
  return layouts.find_or(whole, [&] {
    return describe_product(whole, {{depth, cols}, type_of(dtype), memory::format_tag::any}).weights_desc();
  });
}

// A primitive, with the number and the layout of each of its arguments.
struct Primitive {
  dnnl::primitive code;
  std::vector<std::pair<int, memory::desc>> arguments;
};

// Runs the primitive of a key. A thread's next task mostly has the same, so it keeps the last one's arguments bound.
template <class Key>
class Runner {
 public:
  template <class Make>
  void run(const Key& key, const Make& make, std::initializer_list<const void*> data) {
    static Kept<Key, Primitive> kept(kMostProductsKept);
    if (!primitive_ || key != key_) bind(key, kept.find_or(key, make));
    for (size_t i = 0; i < data.size(); ++i) memories_[i].set_data_handle(const_cast<void*>(data.begin()[i]));
    dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_->code.get(), stream_.get(),
                                                   static_cast<int>(arguments_.size()), arguments_.data()),
                            "could not run a primitive");
    stream_.wait();
  }

 private:
  void bind(const Key& key, std::shared_ptr<const Primitive> primitive) {
    primitive_.reset();
    memories_.clear();
    arguments_.clear();
    for (const auto& [number, layout] : primitive->arguments) {
      void* data =
          number == DNNL_ARG_SCRATCHPAD ? scratch_.resize(static_cast<int64_t>(layout.get_size())).data() : nullptr;
      arguments_.push_back({number, memories_.emplace_back(layout, cpu_engine(), data).get()});
    }
    key_ = key;
    primitive_ = std::move(primitive);
  }

  dnnl::stream stream_{cpu_engine()};
  Key key_{};
  std::shared_ptr<const Primitive> primitive_;
  std::vector<memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
  Buffer scratch_;
};

// Copies a matrix with these strides into the packed layout or, if not `packs`, into rows without gaps.
struct Reordering {
  DType dtype;
  int64_t rows;
  int64_t cols;
  int64_t row_stride;
  int64_t col_stride;
  bool packs;

  auto operator<=>(const Reordering&) const = default;

  void run(const std::byte* in, std::byte* out) const {
    thread_local Runner<Reordering> runner;
    const auto make = [&] {
      const memory::desc from({rows, cols}, type_of(dtype), memory::dims{row_stride, col_stride});
      const memory::desc to = packs ? *packed_layout(dtype, rows, cols)
                                    : memory::desc({rows, cols}, type_of(dtype), memory::format_tag::ab);
      dnnl::primitive_attr attributes;
      attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
      const dnnl::reorder::primitive_desc description(cpu_engine(), from, cpu_engine(), to, attributes);
      return Primitive{
          dnnl::reorder(description),
          {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}, {DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()}}};
    };
    runner.run(*this, make, {in, out});
  }
};

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): oneDNN writes to `out`.
void multiply_tile(const TileShape& shape, const std::byte* first, const std::byte* second, float* out) {
  thread_local Runner<TileShape> runner;
  const auto make = [&] {
    const dnnl::matmul::primitive_desc description = describe_product(
        shape, shape.form == Form::kPlain
                   ? memory::desc({shape.depth, shape.cols}, type_of(shape.dtype), memory::format_tag::ab)
                   : *packed_layout(shape.dtype, shape.depth, shape.cols));
    return Primitive{dnnl::matmul(description),
                     {{DNNL_ARG_SRC, description.src_desc()},
                      {DNNL_ARG_WEIGHTS, description.weights_desc()},
                      {DNNL_ARG_DST, description.dst_desc()},
                      {DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()}}};
  };
  runner.run(shape, make, {first, second, out});
}

int64_t packed_tile_bytes(DType dtype, int64_t depth, int64_t cols) {
  return static_cast<int64_t>(packed_layout(dtype, depth, cols)->get_size());
}

void pack_tile(FloatRows weights, std::byte* packed) {
  Reordering{weights.dtype, weights.cols, weights.rows, 1, weights.cols, true}.run(weights.data, packed);
}

void pack_tile(FloatRows matrix, Range cols, std::byte* packed) {
  Reordering{matrix.dtype, matrix.rows, cols.count, matrix.cols, 1, true}.run(matrix.at(cols.first), packed);
}

void transpose_tile(FloatRows matrix, Range cols, std::byte* transposed) {
  Reordering{matrix.dtype, cols.count, matrix.rows, 1, matrix.cols, false}.run(matrix.at(cols.first), transposed);
}

}  // namespace tare
