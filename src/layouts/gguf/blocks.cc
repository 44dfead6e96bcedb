#include "layouts/gguf/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/threads.h"
#include "formats/ggml.h"
#include "kernels/convert.h"

namespace tare {
namespace {

// A plane holds `bits` of each entry, from byte `offset` on. The first `span` entries fill the lowest bits of `span`
// bytes, the next ones the bits above those, and so on until the bytes are full and the next `span` bytes begin.
struct Plane {
  int offset = 0;
  int bits = 0;
  int span = 1;
};

// These move entries, a byte each, into a block of zeros and out of a block.
struct BitField {
  void (*put)(const uint8_t* entries, uint8_t* block) = nullptr;
  void (*get)(const uint8_t* block, uint8_t* entries) = nullptr;
};

// Calls visit(entry, byte, shift).
template <int kCount, Plane kPlane, class Visit>
void for_each_entry(const Visit& visit) {
  if constexpr (kPlane.bits > 0) {
    constexpr int kPerByte = 8 / kPlane.bits;
#pragma GCC unroll 32
    for (int run = 0; run < kCount / kPlane.span; ++run) {
      for (int i = 0; i < kPlane.span; ++i)
        visit((run * kPlane.span) + i, kPlane.offset + (run / kPerByte * kPlane.span) + i,
              run % kPerByte * kPlane.bits);
    }
  }
}

template <int kCount, Plane kLow, Plane kHigh = Plane{}>
constexpr BitField kField{[](const uint8_t* __restrict entries, uint8_t* __restrict block) {
                            for_each_entry<kCount, kLow>([=](int entry, int byte, int shift) {
                              block[byte] |= (entries[entry] & ((1 << kLow.bits) - 1)) << shift;
                            });
                            for_each_entry<kCount, kHigh>([=](int entry, int byte, int shift) {
                              block[byte] |= entries[entry] >> kLow.bits << shift;
                            });
                          },
                          [](const uint8_t* __restrict block, uint8_t* __restrict entries) {
                            for_each_entry<kCount, kLow>([=](int entry, int byte, int shift) {
                              entries[entry] = (block[byte] >> shift) & ((1 << kLow.bits) - 1);
                            });
                            for_each_entry<kCount, kHigh>([=](int entry, int byte, int shift) {
                              entries[entry] |= ((block[byte] >> shift) & ((1 << kHigh.bits) - 1)) << kLow.bits;
                            });
                          }};

// Q4_K and Q5_K have eight scales and then eight minima of six bits. The first four of each have a byte of their own,
// whose top bits complete the nibbles of the other four.
constexpr BitField kSixBitPairs{[](const uint8_t* entries, uint8_t* block) {
                                  for (int i = 0; i < 8; ++i) {
                                    const uint8_t* own = entries + (i / 4 * 8) + (i % 4);
                                    block[4 + i] = own[0] | (own[4] >> 4 << 6);
                                    block[12 + (i % 4)] |= (own[4] & 15) << (i / 4 * 4);
                                  }
                                },
                                [](const uint8_t* block, uint8_t* entries) {
                                  for (int i = 0; i < 8; ++i) {
                                    uint8_t* own = entries + (i / 4 * 8) + (i % 4);
                                    own[0] = block[4 + i] & 63;
                                    own[4] = ((block[12 + (i % 4)] >> (i / 4 * 4)) & 15) | (block[4 + i] >> 6 << 4);
                                  }
                                }};

struct BlockFields {
  std::string_view name;
  BitField codes;
  int code_sign;       // A stored code is unsigned, so it has this bit of its two's complement flipped.
  int halves;          // The F16 scale or unit starts at this byte, and that of any minima follows it.
  BitField scales;     // These are the scales that are bytes or less, and then any minima.
  int scale_bias = 0;  // Such a scale is stored with this added, or else in two's complement.
};

constexpr auto kBlockFields = std::to_array<BlockFields>({
    {"Q4_0", kField<32, {2, 4, 16}>, 8, 0},
    {"Q4_1", kField<32, {4, 4, 16}>, 8, 0},
    {"Q5_0", kField<32, {6, 4, 16}, {2, 1, 1}>, 16, 0},
    {"Q5_1", kField<32, {8, 4, 16}, {4, 1, 1}>, 16, 0},
    {"Q8_0", kField<32, {2, 8, 32}>, 0, 0},
    {"IQ4_NL", kField<32, {2, 4, 16}>, 0, 0},
    {"IQ4_XS", kField<256, {8, 4, 16}>, 0, 0, kField<8, {4, 4, 1}, {2, 2, 1}>, 32},
    {"Q2_K", kField<256, {16, 2, 32}>, 2, 80, kField<32, {0, 4, 16}>},
    {"Q3_K", kField<256, {32, 2, 32}, {0, 1, 32}>, 4, 108, kField<16, {96, 4, 8}, {104, 2, 4}>, 32},
    {"Q4_K", kField<256, {16, 4, 32}>, 8, 0, kSixBitPairs},
    {"Q5_K", kField<256, {48, 4, 32}, {16, 1, 32}>, 16, 0, kSixBitPairs},
    {"Q6_K", kField<256, {0, 4, 64}, {128, 2, 32}>, 32, 208, kField<16, {192, 8, 16}>},
    {"MXFP4", kField<32, {1, 4, 16}>, 0, 0, kField<1, {0, 8, 1}>},
    {"NVFP4", kField<64, {4, 4, 8}>, 0, 0, kField<4, {0, 8, 4}>},
});

constexpr int64_t kValuesPerTask = 16 * kKiB;

// A run of blocks, and its place in a QuantizedTensor's buffers.
class BlockRun {
 public:
  BlockRun(const GgmlType& type, const BlockFields& fields, const QuantizedTensor& tensor, Range values)
      : type_(type),
        fields_(fields),
        format_(tensor.format),
        count_(values.count / type.block),
        per_block_(type.block / format_.block),
        codes_(at<uint8_t>(tensor.codes, format_.code_bytes(values.first))),
        scales_(at<uint8_t>(tensor.scales, values.first / format_.block * dtype_bytes(format_.scale))),
        minima_(format_.minimum ? at<float>(tensor.minima, values.first / format_.block) : nullptr),
        units_(format_.scale_bits > 0 ? at<float>(tensor.units, values.first / kSuperBlock * 2) : nullptr) {}

  void pack(uint8_t* blocks) {
    std::memset(blocks, 0, count_ * type_.bytes);
    const int64_t count = count_ * type_.block;
    const auto sign = static_cast<uint8_t>(fields_.code_sign);
    const uint8_t* __restrict codes = codes_;
    if (format_.element.in_nibbles()) {
      for (int64_t i = 0; i < count / 2; ++i) {
        entries_[2 * i] = (codes[i] & 15) ^ sign;
        entries_[(2 * i) + 1] = (codes[i] >> 4) ^ sign;
      }
    } else {
      for (int64_t i = 0; i < count; ++i) entries_[i] = codes[i] ^ sign;
    }
    if (const Matrix floats = floats_as_halves(); floats.cols > 0)
      convert_into(as_rows(floats.data, 1, floats.cols), DType::kF16, reinterpret_cast<std::byte*>(halves_.data()));
    for (int64_t i = 0; i < count_; ++i) {
      uint8_t* block = blocks + (i * type_.bytes);
      fields_.codes.put(&entries_[i * type_.block], block);
      pack_scales(i, block);
    }
  }

  void unpack(const uint8_t* blocks) {
    for (int64_t i = 0; i < count_; ++i) {
      const uint8_t* block = blocks + (i * type_.bytes);
      fields_.codes.get(block, &entries_[i * type_.block]);
      unpack_halves(i, block);
    }
    if (const Matrix floats = floats_as_halves(); floats.cols > 0)
      widen_into({DType::kF16, reinterpret_cast<const std::byte*>(halves_.data()), 1, floats.cols}, floats);
    for (int64_t i = 0; i < count_ && fields_.scales.get != nullptr; ++i) unpack_scales(i, blocks + (i * type_.bytes));
    const int64_t count = count_ * type_.block;
    const auto sign = static_cast<uint8_t>(fields_.code_sign);
    uint8_t* __restrict codes = codes_;
    if (format_.element.in_nibbles()) {
      for (int64_t i = 0; i < count / 2; ++i)
        codes[i] = (entries_[2 * i] ^ sign) | ((entries_[(2 * i) + 1] ^ sign) << 4);
    } else {
      for (int64_t i = 0; i < count; ++i) codes[i] = entries_[i] ^ sign;
    }
  }

 private:
  using SmallScales = std::array<uint8_t, 32>;

  template <class T>
  static T* at(const Buffer& buffer, int64_t index) {
    return reinterpret_cast<T*>(buffer.bytes().data()) + index;
  }

  // Returns the values that are F32 in memory and F16 in a block.
  Matrix floats_as_halves() const {
    if (units_ != nullptr) return {units_, 1, 2 * count_};
    return {minima_, 1, minima_ != nullptr ? count_ : 0};
  }

  // A K-quant's minima are subtracted, so their unit is stored with the other sign.
  static constexpr uint16_t kHalfSign = 0x8000;

  void pack_scales(int64_t index, uint8_t* block) {
    uint8_t* halves = block + fields_.halves;
    if (format_.is_microscaled()) return fields_.scales.put(scales_ + (index * per_block_), block);
    if (units_ == nullptr) {
      std::memcpy(halves, scales_ + (2 * index), 2);
      if (format_.minimum) std::memcpy(halves + 2, &halves_[index], 2);
      return;
    }
    halves_[(2 * index) + 1] ^= kHalfSign;
    std::memcpy(halves, &halves_[2 * index], format_.minimum ? 4 : 2);
    const float* scales = reinterpret_cast<const float*>(scales_) + (index * per_block_);
    SmallScales small{};
    const auto divide = [&](const float* values, float unit, int bias, uint8_t* out) {
      std::transform(values, values + per_block_, out,
                     [=](float value) { return static_cast<int>(value / unit) + bias; });
    };
    divide(scales, units_[2 * index], fields_.scale_bias, small.data());
    if (format_.minimum) divide(minima_ + (index * per_block_), units_[(2 * index) + 1], 0, &small.at(per_block_));
    fields_.scales.put(small.data(), block);
  }

  void unpack_halves(int64_t index, const uint8_t* block) {
    const uint8_t* halves = block + fields_.halves;
    if (units_ != nullptr) {
      halves_[(2 * index) + 1] = 0;
      std::memcpy(&halves_[2 * index], halves, format_.minimum ? 4 : 2);
      halves_[(2 * index) + 1] ^= kHalfSign;
    } else if (!format_.is_microscaled()) {
      std::memcpy(scales_ + (2 * index), halves, 2);
      if (format_.minimum) std::memcpy(&halves_[index], halves + 2, 2);
    }
  }

  void unpack_scales(int64_t index, const uint8_t* block) {
    if (format_.is_microscaled()) return fields_.scales.get(block, scales_ + (index * per_block_));
    SmallScales small{};
    fields_.scales.get(block, small.data());
    float* scales = reinterpret_cast<float*>(scales_) + (index * per_block_);
    for (int64_t i = 0; i < per_block_; ++i) {
      scales[i] = units_[2 * index] * static_cast<float>(static_cast<int8_t>(small[i]) - fields_.scale_bias);
      if (format_.minimum)
        minima_[(index * per_block_) + i] = units_[(2 * index) + 1] * static_cast<float>(small[per_block_ + i]);
    }
  }

  const GgmlType& type_;
  const BlockFields& fields_;
  const Format& format_;
  int64_t count_;
  int64_t per_block_;  // One of ggml's blocks has this many of the format's.
  uint8_t* codes_;
  uint8_t* scales_;
  float* minima_;
  float* units_;
  std::array<uint8_t, kValuesPerTask> entries_;
  std::array<uint16_t, kValuesPerTask / 32> halves_;
};

template <class Visit>
void for_each_run(const GgmlType& type, const QuantizedTensor& codes, const Visit& visit) {
  const BlockFields& fields = *std::ranges::find(kBlockFields, type.name, &BlockFields::name);
  parallel_for(codes.rows * codes.cols, kValuesPerTask, [&](int64_t begin, int64_t end) {
    BlockRun run(type, fields, codes, {begin, end - begin});
    visit(run, type.bytes_of(begin));
  });
}

}  // namespace

void pack_blocks(const GgmlType& type, const QuantizedTensor& codes, std::byte* blocks) {
  for_each_run(type, codes, [&](BlockRun& run, int64_t at) { run.pack(reinterpret_cast<uint8_t*>(blocks + at)); });
}

void unpack_blocks(const GgmlType& type, const std::byte* blocks, QuantizedTensor& codes) {
  for_each_run(type, codes,
               [&](BlockRun& run, int64_t at) { run.unpack(reinterpret_cast<const uint8_t*>(blocks + at)); });
}

void scale_blocks(const GgmlType& type, float factor, std::span<std::byte> blocks) {
  const Format& format = find_ggml_scheme(type.name)->weights;
  expect(!format.is_microscaled());
  const int first = std::ranges::find(kBlockFields, type.name, &BlockFields::name)->halves;
  std::array<float, 2> wide{};
  const Matrix scales{wide.data(), 1, format.minimum ? 2 : 1};
  for (int64_t at = first; at < std::ssize(blocks); at += type.bytes) {
    std::array<uint16_t, 2> halves{};
    auto* bytes = reinterpret_cast<std::byte*>(halves.data());
    std::memcpy(bytes, &blocks[at], 2 * scales.cols);
    widen_into({DType::kF16, bytes, 1, scales.cols}, scales);
    for (float& scale : wide) scale *= factor;
    convert_into(as_rows(wide.data(), 1, scales.cols), DType::kF16, bytes);
    std::memcpy(&blocks[at], bytes, 2 * scales.cols);
  }
}

}  // namespace tare
