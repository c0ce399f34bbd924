// Short text in cells of a fixed size, which move like numbers. No Python here.
#pragma once

#include <string_view>

#include "common/cpu.h"

namespace headrace::csv {

// Up to 15 bytes, zeros, and the size in the last byte.
struct Packed {
  static constexpr size_t kLongest = 15;
  static constexpr uint64_t kMissing = 255;  // In place of a size.

  uint64_t low, high;

  static Packed missing() { return {0, kMissing << 56}; }

  // `text` is at most kLongest bytes. No byte outside it is read.
  static Packed of(std::string_view text) {
    const char* const p = text.data();
    const uint64_t size = text.size(), last = size << 56;
    if (size > 8)
      return {load<uint64_t>(p), load<uint64_t>(p + size - 8) >> 8 * (16 - size) | last};
    if (size >= 4) {
      return {load<uint32_t>(p) | uint64_t{load<uint32_t>(p + size - 4)} << 8 * (size - 4), last};
    }
    if (size == 0) return {0, 0};
    const auto byte = [p](size_t at) { return uint64_t{uint8_t(p[at])} << 8 * at; };
    return {byte(0) | byte(size / 2) | byte(size - 1), last};
  }

  size_t size() const { return high >> 56; }
  const char* data() const { return reinterpret_cast<const char*>(this); }
  bool is_ascii() const { return !((low | high << 8) & 0x8080808080808080ull); }
  uint64_t hash() const { return (low * 0x9E3779B97F4A7C15ull ^ high) * 0xBF58476D1CE4E5B9ull; }
  bool operator==(Packed other) const { return !((low ^ other.low) | (high ^ other.high)); }
};

}  // namespace headrace::csv
