// CRC32C, on the processor's own instruction where it has one. No Python here.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "common/cpu.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <nmmintrin.h>
#ifdef _MSC_VER
#include <intrin.h>
#define HEADRACE_CRC_TARGET
#else
#define HEADRACE_CRC_TARGET __attribute__((target("sse4.2")))
#endif
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define HEADRACE_CRC_TARGET
#elif defined(__aarch64__) && defined(__linux__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define HEADRACE_CRC_TARGET __attribute__((target("+crc")))
#endif

namespace headrace {

constexpr size_t kCrcsAtOnce = 4;

inline uint32_t crc32c_by_table(uint32_t crc, std::string_view data) {
  static const auto table = [] {
    std::array<uint32_t, 256> entries{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t entry = byte;
      for (int bit = 0; bit < 8; ++bit) entry = entry >> 1 ^ (entry & 1 ? 0x82F63B78u : 0);
      entries[byte] = entry;
    }
    return entries;
  }();
  for (char byte : data) crc = table[uint8_t(crc ^ byte)] ^ crc >> 8;
  return crc;
}

#ifdef HEADRACE_CRC_TARGET
inline bool has_crc_instruction() {
#if defined(_M_X64)
  int registers[4];
  __cpuid(registers, 1);
  return registers[2] >> 20 & 1;
#elif defined(__x86_64__)
  return __builtin_cpu_supports("sse4.2");
#elif defined(__ARM_FEATURE_CRC32)
  return true;
#else
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#endif
}

HEADRACE_CRC_TARGET inline uint32_t crc32c_by_instruction(uint32_t crc, std::string_view data) {
  const char *p = data.data(), *end = p + data.size();
#ifdef __aarch64__
  for (; end - p >= 8; p += 8) crc = __crc32cd(crc, load<uint64_t>(p));
  for (; p < end; ++p) crc = __crc32cb(crc, uint8_t(*p));
#else
  uint64_t wide = crc;
  for (; end - p >= 8; p += 8) wide = _mm_crc32_u64(wide, load<uint64_t>(p));
  for (crc = uint32_t(wide); p < end; ++p) crc = _mm_crc32_u8(crc, uint8_t(*p));
#endif
  return crc;
}

// One step must wait for the one before, but steps in different texts need not.
HEADRACE_CRC_TARGET inline void crc32c_together(const std::string_view* texts, uint32_t* crcs) {
  size_t shared = texts[0].size(), at = 0;
  uint64_t sums[kCrcsAtOnce];
  for (size_t i = 0; i < kCrcsAtOnce; ++i) {
    shared = std::min(shared, texts[i].size());
    sums[i] = ~0u;
  }
  for (; at + 8 <= shared; at += 8) {
    for (size_t i = 0; i < kCrcsAtOnce; ++i) {
#ifdef __aarch64__
      sums[i] = __crc32cd(uint32_t(sums[i]), load<uint64_t>(texts[i].data() + at));
#else
      sums[i] = _mm_crc32_u64(sums[i], load<uint64_t>(texts[i].data() + at));
#endif
    }
  }
  for (size_t i = 0; i < kCrcsAtOnce; ++i) {
    crcs[i] = ~crc32c_by_instruction(uint32_t(sums[i]), texts[i].substr(at));
  }
}
#endif

inline uint32_t crc32c(std::string_view data) {
#ifdef HEADRACE_CRC_TARGET
  static const bool is_fast = has_crc_instruction();
  if (is_fast) return ~crc32c_by_instruction(~0u, data);
#endif
  return ~crc32c_by_table(~0u, data);
}

// Of kCrcsAtOnce texts.
inline void crc32c_of_each(const std::string_view* texts, uint32_t* crcs) {
#ifdef HEADRACE_CRC_TARGET
  static const bool is_fast = has_crc_instruction();
  if (is_fast) return crc32c_together(texts, crcs);
#endif
  std::transform(texts, texts + kCrcsAtOnce, crcs, crc32c);
}

}  // namespace headrace
