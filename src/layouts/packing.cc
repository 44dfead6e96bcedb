// Packs entries of a few bits into words, and unpacks them.
#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/threads.h"
#include "layouts/part.h"

namespace tare {
namespace {

using Order = Packing::Order;
using Entries = std::vector<uint8_t>;  // One row's entries, a byte each.

// Where a row's entries lie in its words: the first at bit `first`, and the others `step` bits apart.
struct Lane {
  int64_t first;
  int64_t step;
};

Lane lane_of(const Packing& packing, const Grid& grid, int64_t row) {
  if (!packing.across_rows) return {0, packing.bits};
  const int64_t member = row % grid.per_word;
  const int64_t slot = packing.order == Order::kAwq ? (member / 2) + (4 * (member % 2)) : member;
  return {slot * packing.bits, 8 * grid.word_bytes};
}

int64_t interleaved_bit(int64_t row, int64_t col) {
  const int64_t position = (col / 32 * 32) + (col % 8 * 4) + (col % 32 / 8);
  return 4 * ((position / 64 * 256) + (row % 4 * 64) + (position % 64));
}

void read_row(const uint8_t* bytes, Lane lane, int bits, Entries& entries) {
  const auto count = std::ssize(entries);
  uint8_t* out = entries.data();
  if (lane.step == 4) {
    for (int64_t i = 0; i < count / 2; ++i) {
      out[2 * i] = bytes[i] & 15;
      out[(2 * i) + 1] = bytes[i] >> 4;
    }
    if (count % 2 != 0) out[count - 1] = bytes[count / 2] & 15;
    return;
  }
  const int mask = (1 << bits) - 1;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = (bytes[(lane.first / 8) + (i * (lane.step / 8))] >> (lane.first % 8)) & mask;
  }
}

// Entries of other widths than 4 and 8 follow each other without gaps, and may straddle bytes and words. This calls
// visit(col, low, high, shift) for each of a row's. It starts at bit `shift` of byte `low`, and ends in byte `high`.
template <class Visit>
void for_each_straddling(const Packing& packing, const Grid& grid, int64_t row, const Visit& visit) {
  const int bits = packing.bits;
  if (!packing.across_rows) {
    const int64_t start = row * grid.row_bytes();
    for (int64_t col = 0, bit = 0; col < grid.cols; ++col, bit += bits) {
      visit(col, start + (bit / 8), start + ((bit + bits - 1) / 8), bit % 8);
    }
    return;
  }
  const auto byte_of = [&](int64_t bit) {
    return (bit / 8 / grid.word_bytes * grid.row_bytes()) + (bit / 8 % grid.word_bytes);
  };
  const int64_t low = byte_of(row * bits);
  const int64_t high = byte_of(((row + 1) * bits) - 1);
  for (int64_t col = 0; col < grid.cols; ++col) {
    visit(col, low + (col * grid.word_bytes), high + (col * grid.word_bytes), row * bits % 8);
  }
}

// It leaves other entries' bits above each entry's own.
void read_straddling(const uint8_t* words, const Packing& packing, const Grid& grid, int64_t row, Entries& entries) {
  for_each_straddling(packing, grid, row, [&](int64_t col, int64_t low, int64_t high, int64_t shift) {
    entries[col] = (words[low] | (words[high] << 8)) >> shift;
  });
}

// The bits that it writes to must be 0 beforehand.
void write_straddling(const Entries& entries, const Packing& packing, const Grid& grid, int64_t row, uint8_t* words) {
  const int mask = (1 << packing.bits) - 1;
  for_each_straddling(packing, grid, row, [&](int64_t col, int64_t low, int64_t high, int64_t shift) {
    const int shifted = (entries[col] & mask) << shift;
    words[low] |= shifted & 255;
    words[high] |= shifted >> 8;
  });
}

// The bits that it writes to must be 0 beforehand.
void write_row(const Entries& entries, Lane lane, int bits, uint8_t* bytes) {
  const auto count = std::ssize(entries);
  const uint8_t* in = entries.data();
  if (lane.step == 4) {
    for (int64_t i = 0; i < count / 2; ++i) bytes[i] = (in[2 * i] & 15) | (in[(2 * i) + 1] << 4);
    if (count % 2 != 0) bytes[count / 2] = in[count - 1] & 15;
    return;
  }
  const int mask = (1 << bits) - 1;
  for (int64_t i = 0; i < count; ++i) {
    bytes[(lane.first / 8) + (i * (lane.step / 8))] |= (in[i] & mask) << (lane.first % 8);
  }
}

// Adds an offset modulo 2^bits, and sign-extends the result to a byte.
void add_signed(Entries& entries, int offset, int bits) {
  const int half = 1 << (bits - 1);
  for (uint8_t& entry : entries) entry = ((entry + offset + half) & ((2 * half) - 1)) - half;
}

// Calls body(row, entries) with scratch for the row. Rows that share a byte go to one thread.
template <class Body>
void for_each_row(const Grid& grid, const Body& body) {
  parallel_for(grid.rows, round_up(1 + (65536 / grid.cols), 8), [&](int64_t begin, int64_t end) {
    Entries entries(grid.cols);
    for (int64_t row = begin; row < end; ++row) body(row, entries);
  });
}

int64_t first_byte(const Packing& packing, const Grid& grid, int64_t row) {
  return (packing.across_rows ? row / grid.per_word : row) * grid.row_bytes();
}

}  // namespace

bool is_stored_as_held(const Packing& packing, const Grid& grid, int held_bits) {
  return !packing.across_rows && packing.offset == 0 && (packing.bits == 0 || packing.bits == held_bits) &&
         grid.cols * held_bits == 8 * grid.row_bytes();
}

void pack(std::span<const std::byte> held, int held_bits, const Packing& packing, const Grid& grid, std::byte* words) {
  if (is_stored_as_held(packing, grid, held_bits)) {
    std::ranges::copy(held, words);
    return;
  }
  expect(packing.bits > 0 && packing.order != Order::kInterleaved);
  std::fill_n(words, grid.bytes(), std::byte{0});
  for_each_row(grid, [&](int64_t row, Entries& entries) {
    read_row(reinterpret_cast<const uint8_t*>(&held[row * grid.cols * held_bits / 8]), {0, held_bits}, held_bits,
             entries);
    add_signed(entries, packing.offset, held_bits);
    if (packing.bits % 4 != 0) return write_straddling(entries, packing, grid, row, reinterpret_cast<uint8_t*>(words));
    write_row(entries, lane_of(packing, grid, row), packing.bits,
              reinterpret_cast<uint8_t*>(words + first_byte(packing, grid, row)));
  });
}

void unpack(const std::byte* words, const Packing& packing, const Grid& grid, int held_bits,
            std::span<std::byte> held) {
  const int64_t held_row = grid.cols * held_bits / 8;
  if (packing.bits == 0 || is_stored_as_held(packing, grid, held_bits)) {
    for (int64_t row = 0; row < grid.rows; ++row) {
      std::copy_n(words + (row * grid.row_bytes()), held_row, &held[row * held_row]);
    }
    return;
  }
  std::ranges::fill(held, std::byte{0});
  for_each_row(grid, [&](int64_t row, Entries& entries) {
    const auto bytes = [&] { return reinterpret_cast<const uint8_t*>(words + first_byte(packing, grid, row)); };
    if (packing.order == Order::kInterleaved) {
      for (int64_t col = 0; col < grid.cols; ++col) {
        const int64_t bit = interleaved_bit(row, col);
        entries[col] = bytes()[bit / 8] >> (bit % 8);
      }
    } else if (packing.bits % 4 != 0) {
      read_straddling(reinterpret_cast<const uint8_t*>(words), packing, grid, row, entries);
    } else {
      read_row(bytes(), lane_of(packing, grid, row), packing.bits, entries);
    }
    add_signed(entries, -packing.offset, packing.bits);
    write_row(entries, {0, held_bits}, held_bits, reinterpret_cast<uint8_t*>(&held[row * held_row]));
  });
}

}  // namespace tare
