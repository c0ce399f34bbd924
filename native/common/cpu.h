// What depends on the processor: byte order, prefetching, and instructions that not all have. No
// Python here.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

// MSVC cannot compile one function for another processor, so it keeps to SSE2. ARM64 has NEON.
#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

// `flatten` inlines what the function calls, so that this is compiled a second time too.
#define HEADRACE_AVX2 __attribute__((target("avx2,bmi,bmi2"), flatten))
#endif

// GCC drops a call that only prefetches, unless it is inlined at once.
#ifdef __GNUC__
#define HEADRACE_INLINE __attribute__((always_inline)) inline
#else
#define HEADRACE_INLINE inline
#endif

namespace headrace {

template <class T>
T load(
    const char* bytes) {  // Every platform that we build for is little-endian, as the formats are.
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Asks for the start of a row; the hardware's own prefetcher follows on from there.
HEADRACE_INLINE void prefetch([[maybe_unused]] const char* row, [[maybe_unused]] size_t bytes) {
#ifdef __GNUC__
  for (size_t at = 0; at < std::min<size_t>(bytes, 1024); at += 64) __builtin_prefetch(row + at);
#endif
}

// Asks for memory that may lie outside the array, which is harmless.
HEADRACE_INLINE void prefetch_beyond(const void* start, size_t offset, size_t bytes) {
  prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(start) + offset), bytes);
}

#ifdef HEADRACE_AVX2
inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }

template <class Work>
HEADRACE_AVX2 auto with_avx2(const Work& work) {
  return work();
}
#endif

template <class Work>
auto with_best_instructions(const Work& work) {
#ifdef HEADRACE_AVX2
  if (has_avx2()) return with_avx2(work);
#endif
  return work();
}

}  // namespace headrace
