// FarmHash's Fingerprint64, which TensorFlow uses for buckets and crosses. Its values are fixed
// for ever, on every platform. No Python here.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "common/cpu.h"

namespace headrace::text {

class Fingerprint {
 public:
  static uint64_t of(std::string_view data) {
    const Fingerprint text(data);
    return text.size_ <= 16 ? text.of_short() : text.size_ <= 64 ? text.of_medium() : text.of_long();
  }

 private:
  static constexpr uint64_t kA = 0xC3A5C85C97CB3127, kB = 0xB492B66FBE98F273;
  static constexpr uint64_t kC = 0x9AE16A3B2F90404F;

  struct Lane {
    uint64_t low = 0, high = 0;
  };

  explicit Fingerprint(std::string_view data)
      : data_(data.data()), size_(data.size()), factor_(kC + 2 * size_) {}

  static uint64_t turned(uint64_t value, int bits) { return value >> bits | value << (64 - bits); }
  static uint64_t folded(uint64_t value) { return value ^ value >> 47; }

  static uint64_t merged(uint64_t first, uint64_t second, uint64_t factor) {
    return folded((second ^ folded((first ^ second) * factor)) * factor) * factor;
  }

  uint64_t word(size_t at) const { return load<uint64_t>(data_ + at); }
  uint64_t half(size_t at) const { return load<uint32_t>(data_ + at); }
  uint64_t byte(size_t at) const { return uint8_t(data_[at]); }

  uint64_t of_short() const {
    if (size_ >= 8) {
      const uint64_t head = word(0) + kC, tail = word(size_ - 8);
      return merged(turned(tail, 37) * factor_ + head, (turned(head, 25) + tail) * factor_, factor_);
    }
    if (size_ >= 4) return merged(size_ + 8 * half(0), half(size_ - 4), factor_);
    if (size_ == 0) return kC;
    const uint64_t head = byte(0) + 256 * byte(size_ / 2), tail = size_ + 4 * byte(size_ - 1);
    return folded(head * kC ^ tail * kA) * kC;
  }

  uint64_t of_medium() const {
    const bool has_two_rounds = size_ > 32;
    const uint64_t a = word(0) * (has_two_rounds ? kC : kB), b = word(8);
    const uint64_t c = word(size_ - 8) * factor_, d = word(size_ - 16) * kC;
    const uint64_t sum = turned(a + b, 43) + turned(c, 30) + d;
    const uint64_t hash = merged(sum, a + turned(b + kC, 18) + c, factor_);
    if (!has_two_rounds) return hash;
    const uint64_t e = word(16) * factor_, f = word(24);
    const uint64_t g = (sum + word(size_ - 32)) * factor_, h = (hash + word(size_ - 24)) * factor_;
    return merged(turned(e + f, 43) + turned(g, 30) + h, e + turned(f + a, 18) + g, factor_);
  }

  // Takes in 32 bytes.
  Lane lane(size_t at, uint64_t first, uint64_t second) const {
    const uint64_t start = first + word(at), sum = start + word(at + 8) + word(at + 16);
    const uint64_t last = word(at + 24);
    return {sum + last, turned(second + start + last, 21) + turned(sum, 44) + start};
  }

  uint64_t of_long() const {
    uint64_t x = 81 * kC + word(0), y = 81 * kB + 113, z = folded(y * kC + 113) * kC;
    Lane v, w;
    const auto absorb = [&](size_t at, uint64_t factor, uint64_t weight) {
      x = turned(x + y + v.low + word(at + 8), 37) * factor ^ w.high * weight;
      y = turned(y + v.high + word(at + 48), 42) * factor + v.low * weight + word(at + 40);
      z = turned(z + w.low, 33) * factor;
      v = lane(at, v.high * factor, x + w.low);
      w = lane(at + 32, z + w.high, y + word(at + 16));
      std::swap(x, z);
    };
    for (size_t at = 0; at + 64 < size_; at += 64) absorb(at, kB, 1);
    const uint64_t factor = kB + 2 * (z & 0xFF);
    w.low += (size_ - 1) % 64;
    v.low += w.low;
    w.low += v.low;
    absorb(size_ - 64, factor, 9);
    return merged(merged(v.low, w.low, factor) + folded(y) * kA + z,
                  merged(v.high, w.high, factor) + x, factor);
  }

  const char* data_;
  uint64_t size_, factor_;
};

}  // namespace headrace::text
