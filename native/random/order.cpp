// Random orders. Checkpoints depend on every bit of these results: they must never change.
#include <algorithm>
#include <numeric>

#include "common/arrays.h"

#ifdef _MSC_VER
#include <intrin.h>
#endif

namespace headrace {
namespace {

// Output number `step` of the SplitMix64 generator whose state starts at `key`.
uint64_t hash(uint64_t key, uint64_t step) {
  uint64_t z = key + (step + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

// A number in [0, bound): the high half of hash * bound.
int64_t draw(uint64_t key, uint64_t step, uint64_t bound) {
#ifdef _MSC_VER
  return int64_t(__umulh(hash(key, step), bound));
#else
  return int64_t((__uint128_t(hash(key, step)) * bound) >> 64);
#endif
}

void require_positive(int64_t size) {
  if (size < 1) throw nb::value_error("size must be positive");
}

nb::object draws(uint64_t key, uint64_t first_step, int64_t count, int64_t bound) {
  require_positive(bound);
  nb::object result = new_vector(count);
  int64_t* out = data_of<int64_t>(result);
  for (int64_t i = 0; i < count; ++i) out[i] = draw(key, first_step + i, bound);
  return result;
}

nb::object fisher_yates(uint64_t key, int64_t size) {
  nb::object result = new_vector(size);
  int64_t* out = data_of<int64_t>(result);
  std::iota(out, out + size, int64_t{0});
  for (int64_t i = 1; i < size; ++i) std::swap(out[i], out[draw(key, i, i + 1)]);
  return result;
}

// A permutation of [0, size) that needs no table: six Feistel rounds over the next power of two,
// repeated until the value falls inside the range.
nb::object feistel(uint64_t key, int64_t size, nb::handle positions_array) {
  const Indices positions(positions_array);
  positions.require_below(size);
  int bits = 2;
  while (bits < 63 && (int64_t{1} << bits) < size) ++bits;
  const int low_bits = bits / 2;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
  const uint64_t high_mask = (uint64_t{1} << (bits - low_bits)) - 1;
  uint64_t keys[6];
  for (int round = 0; round < 6; ++round) keys[round] = hash(key, round);

  nb::object result = new_vector(positions.size);
  int64_t* out = data_of<int64_t>(result);
  for (int64_t i = 0; i < positions.size; ++i) {
    uint64_t value = positions[i];
    do {
      uint64_t low = value & low_mask, high = value >> low_bits;
      for (int round = 0; round < 6; round += 2) {
        high ^= hash(keys[round], low) & high_mask;
        low ^= hash(keys[round + 1], high) & low_mask;
      }
      value = high << low_bits | low;
    } while (value >= uint64_t(size));
    out[i] = int64_t(value);
  }
  return result;
}

// In a sliding buffer, slot s starts with input row s, and step t swaps row size + t into slot
// draw(key, t, size). This gives the row in every slot after `steps` steps.
nb::object buffered_positions(uint64_t key, int64_t size, int64_t steps) {
  require_positive(size);
  if (steps < 0 || steps > INT64_MAX - size) throw nb::value_error("steps is out of range");
  nb::object result = new_vector(size);
  int64_t* out = data_of<int64_t>(result);
  ReleaseGil unlocked(8.0 * double(size));
  std::iota(out, out + size, int64_t{0});
  for (int64_t step = steps - 1, unseen = size; step >= 0 && unseen > 0; --step) {
    const int64_t slot = draw(key, step, size);
    if (out[slot] < size) {
      out[slot] = size + step;
      --unseen;
    }
  }
  return result;
}

// The row that each of `steps` takes out of a sliding buffer, in about `size` draws a step.
nb::object evicted_positions(uint64_t key, int64_t size, nb::handle steps_array) {
  require_positive(size);
  const Indices steps(steps_array);
  steps.require_below(INT64_MAX - size);
  nb::object result = new_vector(steps.size);
  int64_t* out = data_of<int64_t>(result);
  ReleaseGil unlocked(double(size) * double(steps.size));
  for (int64_t i = 0; i < steps.size; ++i) {
    const int64_t slot = draw(key, steps[i], size);
    int64_t earlier = steps[i] - 1;
    while (earlier >= 0 && draw(key, earlier, size) != slot) --earlier;
    out[i] = earlier < 0 ? slot : size + earlier;
  }
  return result;
}

}  // namespace

void bind_order(nb::module_& module) {
  module.def("hash64", hash);
  module.def("draws", draws);
  module.def("fisher_yates", fisher_yates);
  module.def("feistel", feistel);
  module.def("buffered_positions", buffered_positions);
  module.def("evicted_positions", evicted_positions);
}

}  // namespace headrace
