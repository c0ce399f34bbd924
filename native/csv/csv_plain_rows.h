// The quick way through a CSV row whose cells are all plain: short numbers, simple text or nothing.
// It cuts and converts in one pass. Any other row is left to the general code, which alone defines
// what rows mean.
#pragma once

#include <cstddef>

#include "common/cpu.h"
#include "csv/csv_numbers.h"
#include "csv/csv_records.h"

#ifdef _MSC_VER
#include <intrin.h>
#endif

namespace headrace::csv {

// What to do with one field of each row.
struct Step {
  enum Kind : uint8_t { kIgnore, kString, kInt32, kInt64, kFloat32, kFloat64 };
  Kind kind = kIgnore;
  char* out = nullptr;         // Numbers, or for strings Fields.
  const char* fill = nullptr;  // For an empty cell; null if that is an error.
  bool rounds = false;         // Whether float32 may change a number's whole part.
};

class PlainRows {
 public:
  PlainRows(std::vector<Step> steps, char delimiter, bool quoting, char decimal,
            std::string_view na_value)
      : steps_(std::move(steps)),
        delimiter_(delimiter),
        decimal_(decimal),
        quoting_(quoting),
        na_value_(na_value) {}

  // Returns the start of the next line, or null if the row at `p` is not plain.
  const char* read(const char* p, const char* end, int64_t row) const {
    return with_best_instructions([=] { return read_row(p, end, row); });
  }

 private:
  const char* read_row(const char* p, const char* end, int64_t row) const {
    const char* const begin = p;
    const char delimiter = delimiter_;
    const Step* step = steps_.data();
    const Step* const last = step + steps_.size() - 1;
    for (;; ++step, ++p) {
      if (end - p < kSlack) return nullptr;
      p = step->kind <= Step::kString ? read_text(p, end, *step, row) : read_number(p, *step, row);
      if (!p) return nullptr;
      if (step == last) break;
      if (*p != delimiter) return nullptr;
    }
    const bool may_be_all_empty =
        size_t(p - begin) < 3 * steps_.size() &&
        std::all_of(begin, p, [&](char c) { return c == delimiter || c == '"'; });
    if (may_be_all_empty || (*p != '\n' && *p != '\r')) return nullptr;
    return p + 1 + (*p == '\r' && p[1] == '\n');
  }

  static constexpr std::ptrdiff_t kSlack =
      40;  // More than a number and the words read past its end.
  static constexpr uint64_t kOnes = 0x0101010101010101ull, kHighBits = 0x80 * kOnes;

  static size_t first_marked(uint64_t high_bits) {
#ifdef _MSC_VER
    unsigned long bit;
    _BitScanForward64(&bit, high_bits);
    return bit >> 3;
#else
    return unsigned(__builtin_ctzll(high_bits)) >> 3;
#endif
  }

  // Marks the first byte that equals `c`; later marks may be false.
  static uint64_t marks_of(uint64_t word, char c) {
    word ^= uint8_t(c) * kOnes;
    return (word - kOnes) & ~word & kHighBits;
  }

  // Appends up to eight digits to `value`, without a branch for each, and returns their count.
  // With kSigned, the first byte is a digit or else a `minus`, which counts as a zero. The search
  // for the end leaves it out, since the next cell waits for that search.
  template <bool kSigned = false>
  static HEADRACE_INLINE size_t take_word_of_digits(const char*& p, uint64_t& value,
                                                    bool minus = false) {
    static constexpr uint64_t kScale[] = {1,      10,      100,      1000,     10000,
                                          100000, 1000000, 10000000, 100000000};
    uint64_t word = load<uint64_t>(p) ^ '0' * kOnes;
    const uint64_t others = ((word + 0x76 * kOnes) | word) & kHighBits << 8 * kSigned;
    const size_t count = others ? first_marked(others) : 8;
    if (!kSigned && count == 0) return 0;
    word = (word - minus * ('-' ^ '0')) << (64 - 8 * count);
    word = (word * (10 << 8 | 1)) >> 8 & 0x00FF00FF00FF00FFull;
    word = (word * (100 << 16 | 1)) >> 16 & 0x0000FFFF0000FFFFull;
    value = value * kScale[count] + ((word * (10000ull << 32 | 1)) >> 32);
    p += count;
    return count;
  }

  template <bool kSigned = false>
  static HEADRACE_INLINE size_t take_digits(const char*& p, uint64_t& value, bool minus = false) {
    const size_t count = take_word_of_digits<kSigned>(p, value, minus);
    return (count < 8 ? count : 8 + take_word_of_digits(p, value)) - minus;
  }

  template <class T>
  static void put(const Step& step, int64_t row, T value) {
    std::memcpy(step.out + row * sizeof value, &value, sizeof value);
  }

  const char* read_number(const char* p, const Step& step, int64_t row) const {
    static constexpr double kScale[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                        1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    const bool negative = *p == '-';
    if (unsigned(is_digit(*p)) + negative == 0) return fill_number(p, step, row);
    const char first = p[negative];
    uint64_t digits = 0;
    const size_t count = take_digits<true>(p, digits, negative);
    if (count == 0 || ((first == '0') & (count > 1))) return nullptr;
    if (step.kind <= Step::kInt64) {
      const int64_t value = negative ? -int64_t(digits) : int64_t(digits);
      if (step.kind == Step::kInt64) return put(step, row, value), p;
      return put(step, row, int32_t(value)), value == int32_t(value) ? p : nullptr;
    }
    const size_t decimals = *p == decimal_ && decimal_ != delimiter_ ? take_digits(++p, digits) : 0;
    if (count + decimals > 15) return nullptr;
    static constexpr double kSigns[] = {1, -1};  // A branch would be a toss of a coin.
    const double value = double(int64_t(digits)) / kScale[decimals] * kSigns[negative];
    if (step.kind == Step::kFloat64) return put(step, row, value), p;  // It holds 15 digits.
    put(step, row, float(value));
    return count > 7 && !step.rounds && needs_float64(value) ? nullptr : p;
  }

  const char* fill_number(const char* p, const Step& step, int64_t row) const {
    if (!step.fill || !(*p == delimiter_ || *p == '\n' || *p == '\r')) return nullptr;
    const size_t bytes = step.kind == Step::kInt32 || step.kind == Step::kFloat32 ? 4 : 8;
    std::memcpy(step.out + row * bytes, step.fill, bytes);
    return p;
  }

  const char* read_text(const char* p, const char* end, const Step& step, int64_t row) const {
    const bool quoted = *p == '"' && quoting_;
    const char* const begin = p += quoted;
    const char closing = quoted ? '"' : delimiter_;
    for (;; p += 8) {
      if (end - p < kSlack) return nullptr;
      const uint64_t word = load<uint64_t>(p);
      if (const uint64_t found =
              marks_of(word, closing) | marks_of(word, '\n') | marks_of(word, '\r')) {
        p += first_marked(found);
        break;
      }
    }
    if (quoted && *p != '"') return nullptr;
    if (step.kind == Step::kString) {
      const Field field{begin, uint32_t(p - begin), false};
      const bool missing = field.size == 0 || field.raw() == na_value_;
      if (missing && !step.fill) return nullptr;
      put(step, row, missing ? Field{nullptr, 0, false} : field);
    }
    return p + quoted;
  }

  std::vector<Step> steps_;
  char delimiter_, decimal_;
  bool quoting_;
  std::string_view na_value_;
};

}  // namespace headrace::csv
