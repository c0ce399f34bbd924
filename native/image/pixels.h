// What the kernels that give floats share: an image, and one pixel in a vector. No Python here.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/cpu.h"

namespace headrace::pixels {

// C-contiguous, with no side of 0.
template <class T>
struct Image {
  T* data;
  int64_t height, width, channels;

  int64_t pitch() const { return width * channels; }
  int64_t size() const { return height * pitch(); }
};

// Four floats, of which an RGB pixel uses three. Compilers do not vectorise loops of three.
struct Four {
#ifdef HEADRACE_AVX2  // Only SSE2 is needed, which every x86-64 has.
  __m128 lanes;

  static Four of(const float* at) { return {_mm_loadu_ps(at)}; }
  static Four of(const uint8_t* at) {
    const __m128i zero = _mm_setzero_si128();
    const __m128i bytes = _mm_cvtsi32_si128(load<int32_t>(reinterpret_cast<const char*>(at)));
    return {_mm_cvtepi32_ps(_mm_unpacklo_epi16(_mm_unpacklo_epi8(bytes, zero), zero))};
  }
  Four operator+(Four other) const { return {lanes + other.lanes}; }
  Four operator-(Four other) const { return {lanes - other.lanes}; }
  Four operator*(float factor) const { return {lanes * factor}; }
#else
  float lanes[4];

  template <class T>
  static Four of(const T* at) {
    return {{float(at[0]), float(at[1]), float(at[2]), float(at[3])}};
  }
  Four operator+(Four other) const {
    for (int i = 0; i < 4; ++i) other.lanes[i] += lanes[i];
    return other;
  }
  Four operator-(Four other) const { return *this + other * -1.0f; }
  Four operator*(float factor) const {
    return {{lanes[0] * factor, lanes[1] * factor, lanes[2] * factor, lanes[3] * factor}};
  }
#endif

  void store(float* at) const { std::memcpy(at, &lanes, sizeof lanes); }
};

}  // namespace headrace::pixels
