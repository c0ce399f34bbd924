// SipHash-2-4, which TensorFlow uses for salted buckets. No Python here.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/cpu.h"

namespace headrace::text {

inline uint64_t sip_hash(std::string_view data, uint64_t key0, uint64_t key1) {
  uint64_t a = key0 ^ 0x736F6D6570736575, b = key1 ^ 0x646F72616E646F6D;
  uint64_t c = key0 ^ 0x6C7967656E657261, d = key1 ^ 0x7465646279746573;
  const auto turned = [](uint64_t value, int bits) { return value << bits | value >> (64 - bits); };
  const auto rounds = [&](int count) {
    while (count--) {
      a += b, b = turned(b, 13) ^ a, a = turned(a, 32);
      c += d, d = turned(d, 16) ^ c;
      a += d, d = turned(d, 21) ^ a;
      c += b, b = turned(b, 17) ^ c, c = turned(c, 32);
    }
  };
  const auto absorb = [&](uint64_t word) { d ^= word, rounds(2), a ^= word; };
  uint64_t last = uint64_t(data.size()) << 56;
  for (; data.size() >= 8; data.remove_prefix(8)) absorb(load<uint64_t>(data.data()));
  for (size_t at = 0; at < data.size(); ++at) last |= uint64_t(uint8_t(data[at])) << 8 * at;
  absorb(last);
  c ^= 0xFF;
  rounds(4);
  return a ^ b ^ c ^ d;
}

}  // namespace headrace::text
