#include "kernels/tile_product.h"

#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>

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

dnnl::stream& own_stream() {
  thread_local dnnl::stream stream(cpu_engine());
  return stream;
}

memory wrap(const memory::desc& layout, const void* data) { return {layout, cpu_engine(), const_cast<void*>(data)}; }

memory::data_type type_of(DType dtype) {
  return dtype == DType::kBf16 ? memory::data_type::bf16 : memory::data_type::f32;
}

// oneDNN plans for the threads that it sees, so this is called from a task.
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

// Returns the layout that oneDNN chooses for a whole tile, which products with fewer rows then use too.
const memory::desc& packed_layout(DType dtype, int64_t depth, int64_t cols) {
  static std::mutex mutex;
  static std::map<TileShape, memory::desc> layouts;
  const TileShape whole{Form::kPacked, dtype, kTileRows, depth, cols};
  const std::scoped_lock lock(mutex);
  if (!layouts.contains(whole)) {
    const memory::desc any({depth, cols}, type_of(dtype), memory::format_tag::any);
    parallel_tasks(1, [&](int64_t /*task*/) { layouts.emplace(whole, describe_product(whole, any).weights_desc()); });
  }
  return layouts.at(whole);
}

void reorder_tile(const memory::desc& layout, const std::byte* data, const memory::desc& new_layout, std::byte* out) {
  memory from = wrap(layout, data);
  memory to = wrap(new_layout, out);
  dnnl::reorder(from, to).execute(own_stream(), from, to);
  own_stream().wait();
}

}  // namespace

struct TileProduct::Primitive {
  explicit Primitive(const dnnl::matmul::primitive_desc& description)
      : product(description),
        first(description.src_desc()),
        second(description.weights_desc()),
        out(description.dst_desc()),
        scratch(description.scratchpad_desc()) {}

  dnnl::matmul product;
  memory::desc first;
  memory::desc second;
  memory::desc out;
  memory::desc scratch;
};

TileProduct::TileProduct(const TileShape& shape) {
  static std::mutex mutex;
  static std::map<TileShape, std::shared_ptr<const Primitive>> kept;
  const std::scoped_lock lock(mutex);
  if (!kept.contains(shape)) {
    if (kept.size() == kMostProductsKept) kept.clear();
    const memory::desc second = shape.form == Form::kPlain ? memory::desc({shape.depth, shape.cols},
                                                                          type_of(shape.dtype), memory::format_tag::ab)
                                                           : packed_layout(shape.dtype, shape.depth, shape.cols);
    parallel_tasks(1, [&](int64_t /*task*/) {
      kept.emplace(shape, std::make_shared<Primitive>(describe_product(shape, second)));
    });
  }
  primitive_ = kept.at(shape);
}

void TileProduct::run(const std::byte* first, const std::byte* second, float* out) const {
  thread_local Buffer scratch;
  scratch.resize(static_cast<int64_t>(primitive_->scratch.get_size()));
  primitive_->product.execute(own_stream(), {{DNNL_ARG_SRC, wrap(primitive_->first, first)},
                                             {DNNL_ARG_WEIGHTS, wrap(primitive_->second, second)},
                                             {DNNL_ARG_DST, wrap(primitive_->out, out)},
                                             {DNNL_ARG_SCRATCHPAD, wrap(primitive_->scratch, scratch.bytes().data())}});
  own_stream().wait();
}

int64_t packed_tile_bytes(DType dtype, int64_t depth, int64_t cols) {
  return static_cast<int64_t>(packed_layout(dtype, depth, cols).get_size());
}

void pack_tile(FloatRows weights, std::byte* packed) {
  reorder_tile({{weights.cols, weights.rows}, type_of(weights.dtype), memory::format_tag::ba}, weights.data,
               packed_layout(weights.dtype, weights.cols, weights.rows), packed);
}

void pack_tile(FloatRows matrix, Range cols, std::byte* packed) {
  reorder_tile({{matrix.rows, cols.count}, type_of(matrix.dtype), memory::dims{matrix.cols, 1}}, matrix.at(cols.first),
               packed_layout(matrix.dtype, matrix.rows, cols.count), packed);
}

void transpose_tile(FloatRows matrix, Range cols, std::byte* transposed) {
  reorder_tile({{cols.count, matrix.rows}, type_of(matrix.dtype), memory::dims{1, matrix.cols}}, matrix.at(cols.first),
               {{cols.count, matrix.rows}, type_of(matrix.dtype), memory::format_tag::ab}, transposed);
}

}  // namespace tare
