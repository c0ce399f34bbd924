// The loops of resizing: a weighted sum of rows, and turning a tile on its side. No Python here.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "common/cpu.h"

namespace headrace::resizing {

// Rows that start `pitch` elements apart.
template <class T>
struct Rows {
  T* data;
  int64_t pitch;

  T* operator[](int64_t row) const { return data + row * pitch; }
};

template <class T>
struct InFloats {
  using Weight = std::conditional_t<std::is_same_v<T, double>, double, float>;

  static Weight weight(double share) { return Weight(share); }
  static Weight term(T value, Weight weight) { return Weight(value) * weight; }
  static T result(Weight sum) {
    if constexpr (std::is_floating_point_v<T>) {
      return sum;
    } else {  // Shifted, so that truncation rounds. The weights may add up to a little over 1.
      constexpr int32_t kLowest = std::numeric_limits<T>::min();
      return T(std::min<int32_t>(int32_t(sum + (0.5f - kLowest)) + kLowest,
                                 std::numeric_limits<T>::max()));
    }
  }
};

// For bytes, at twice as many to a vector. Each term loses up to 2 / 256, so there must be few.
struct InFixedPoint {
  using Weight = uint16_t;
  static constexpr int kMostTerms = 24;
  static constexpr uint16_t kHalf = 130;  // With what a few terms lose.

  static Weight weight(double share) { return Weight(share * 65535); }
  static Weight term(uint8_t value, Weight weight) { return Weight(uint32_t(value) * weight >> 8); }
  static uint8_t result(Weight sum) { return uint8_t((sum + kHalf) >> 8); }
};

template <class T, class Arithmetic>
struct Loops : Arithmetic {
  using typename Arithmetic::Weight;
  static constexpr int64_t kSide = std::is_same_v<T, uint8_t> ? 32 : 16;

  static void blend(T* out, Rows<const T> in, const Weight* weights, int64_t count,
                    int64_t length) {
    with_best_instructions([=] {
      constexpr int64_t kStrip = 512;
      Weight sums[kStrip];
      for (int64_t at = 0; at < length; at += kStrip) {
        const int64_t size = std::min(kStrip, length - at);
        for (int64_t i = 0; i < size; ++i) sums[i] = Arithmetic::term(in[0][at + i], weights[0]);
        for (int64_t row = 1; row < count; ++row) {
          for (int64_t i = 0; i < size; ++i)
            sums[i] += Arithmetic::term(in[row][at + i], weights[row]);
        }
        for (int64_t i = 0; i < size; ++i) out[at + i] = Arithmetic::result(sums[i]);
      }
    });
  }

  static void transpose(Rows<T> out, Rows<const T> in) {
    for (int64_t row = 0; row < kSide; ++row) {
      for (int64_t column = 0; column < kSide; ++column) out[row][column] = in[column][row];
    }
  }
};

using ByteLoops = Loops<uint8_t, InFixedPoint>;

#ifdef HEADRACE_AVX2
// The same results as ByteLoops, for which compilers find code that is several times slower.
struct Avx2ByteLoops : ByteLoops {
  HEADRACE_AVX2 static void blend(uint8_t* out, Rows<const uint8_t> in, const Weight* weights,
                                  int64_t count, int64_t length) {
    if (length < kSide) return ByteLoops::blend(out, in, weights, count, length);
    if (count == 2) return blend_strips(out, in, std::array{weights[0], weights[1]}, 2, length);
    if (count == 3)
      return blend_strips(out, in, std::array{weights[0], weights[1], weights[2]}, 3, length);
    blend_strips(out, in, weights, count, length);
  }

  // Weights that come by value stay in registers.
  template <class Weights>
  HEADRACE_AVX2 static void blend_strips(uint8_t* out, Rows<const uint8_t> in, Weights weights,
                                         int64_t count, int64_t length) {
    const __m256i high_bytes = _mm256_set1_epi16(-256);
    for (int64_t next = 0; next < length; next += kSide) {
      const int64_t at = std::min(next, length - kSide);
      __m256i even = _mm256_set1_epi16(kHalf), odd = even;
      for (int64_t row = 0; row < count; ++row) {
        const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in[row] + at));
        const __m256i weight = _mm256_set1_epi16(weights[row]);
        even = _mm256_add_epi16(even, _mm256_mulhi_epu16(_mm256_slli_epi16(bytes, 8), weight));
        odd = _mm256_add_epi16(odd, _mm256_mulhi_epu16(bytes & high_bytes, weight));
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at),
                          _mm256_srli_epi16(even, 8) | (odd & high_bytes));
    }
  }

  // Four perfect shuffles transpose 16 x 16 bytes, and a vector's halves each take such a square.
  HEADRACE_AVX2 static void transpose(Rows<uint8_t> out, Rows<const uint8_t> in) {
    for (int left = 0; left < kSide; left += 16) {
      __m256i rows[2][16];
      for (int i = 0; i < 16; ++i) {
        rows[0][i] = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in[16 + i] + left),
                                         reinterpret_cast<const __m128i*>(in[i] + left));
      }
#pragma GCC unroll 4
      for (int turn = 0; turn < 4; ++turn) {
        const __m256i* const from = rows[turn % 2];
        __m256i* const to = rows[1 - turn % 2];
        for (int i = 0; i < 8; ++i) {
          to[2 * i] = _mm256_unpacklo_epi8(from[i], from[8 + i]);
          to[2 * i + 1] = _mm256_unpackhi_epi8(from[i], from[8 + i]);
        }
      }
      for (int i = 0; i < 16; ++i)
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out[left + i]), rows[0][i]);
    }
  }
};
#endif

}  // namespace headrace::resizing
