// JPEG's Huffman codes (ITU-T T.81, annexes C and F), read only to find where each block ends.
// No Python here.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "common/cpu.h"

namespace headrace::jpeg {

constexpr int kLongestCode = 16, kCoefficients = 64;

inline uint64_t big_endian(uint64_t value) {
#ifdef _MSC_VER
  return _byteswap_uint64(value);
#else
  return __builtin_bswap64(value);
#endif
}

// A place in a stream of bits. Whoever makes one sees to it that there is data to read.
class Bits {
 public:
  Bits(const char* data, uint64_t at) : data_(data), at_(at), ahead_(peek()), soon_(ahead_) {}

  uint64_t at() const { return at_; }

  // The next 57 bits or more, from the top down.
  uint64_t peek() const { return big_endian(load<uint64_t>(data_ + (at_ >> 3))) << (at_ & 7); }

  // Like `peek`, but they wait for no load, so that one look-up can follow hard on another. The
  // price is fewer bits: after passes of 9 and then quickly 6, `ahead` has 51 and `soon` 42.
  uint64_t ahead() const { return ahead_; }
  uint64_t soon() const { return soon_; }

  void pass(unsigned count) { soon_ = ahead_ = peek() << count, at_ += count; }
  void pass_quickly(unsigned count) {
    soon_ = ahead_ << count, ahead_ = peek() << count, at_ += count;
  }

 private:
  const char* data_;
  uint64_t at_, ahead_, soon_;
};

struct Code {
  uint16_t bits;
  uint8_t length, symbol;  // A length of 0 means that there is no such code.
};

class Huffman {
 public:
  static constexpr int kWindow = 10;  // Shorter codes are looked up, and longer ones searched for.

  // `table` is as a DHT segment holds it: how many codes there are of each length, then symbols.
  static std::optional<Huffman> read(std::string_view table) {
    Huffman huffman;
    uint32_t next = 0;
    for (int length = 1; length <= kLongestCode; ++length, next <<= 1) {
      for (int i = 0; i < uint8_t(table[length - 1]); ++i, ++next) {
        const bool is_all_ones = next + 1 >= 1u << length;  // That code is reserved.
        if (is_all_ones || huffman.size_ == 256) return std::nullopt;
        huffman.add(
            {uint16_t(next), uint8_t(length), uint8_t(table[kLongestCode + huffman.size_])});
      }
      huffman.limits_[length] = next;
      huffman.ends_[length] = huffman.size_;
    }
    return huffman;
  }

  const Code* begin() const { return codes_.data(); }
  const Code* end() const { return codes_.data() + size_; }

  Code decode(uint64_t bits) const {
    const Code code = short_codes_[bits >> (64 - kWindow)];
    if (code.length) return code;
    for (int length = kWindow + 1; length <= kLongestCode; ++length) {
      const uint32_t start = uint32_t(bits >> (64 - length));
      if (start < limits_[length]) return codes_[ends_[length] - (limits_[length] - start)];
    }
    return {};
  }

 private:
  void add(Code code) {
    codes_[size_++] = code;
    if (const int spare = kWindow - code.length; spare >= 0) {
      std::fill_n(&short_codes_[code.bits << spare], 1 << spare, code);
    }
  }

  std::array<Code, 256> codes_{};
  std::array<Code, 1 << kWindow> short_codes_{};
  std::array<uint32_t, kLongestCode + 1> limits_{}, ends_{};  // Just after the codes of a length.
  uint32_t size_ = 0;
};

// A block starts with the difference of its mean (DC) from that of the block before.
class DcCoder {
 public:
  static constexpr int kLargestCategory = 11;

  // Optimised tables leave out the sizes of difference that the file lacks, which a cut may need.
  // They get the longest codes, so that no other code changes.
  static std::optional<DcCoder> read(std::string_view table) {
    std::string complete(table);
    for (char category = 0; category <= kLargestCategory; ++category) {
      if (table.find(category, kLongestCode) != table.npos) continue;
      if (++complete[kLongestCode - 1] == 0) return std::nullopt;
      complete += category;
    }
    const auto original = Huffman::read(table), extended = Huffman::read(complete);
    if (!original || !extended) return std::nullopt;
    DcCoder coder(*original, std::move(complete));
    for (const Code& code : *extended) {
      if (code.symbol > kLargestCategory) return std::nullopt;
      coder.by_category_[code.symbol] = code;
    }
    return coder;
  }

  const std::string& complete_table() const { return complete_table_; }

  HEADRACE_INLINE bool decode(Bits& bits, int64_t& mean) const {
    const Code code = huffman_.decode(bits.ahead());
    const int64_t value = int64_t(bits.peek() << code.length >> 1 >> (63 - code.symbol));
    const int64_t range = int64_t(1) << code.symbol;
    mean += value - (2 * value < range) * (range - 1);  // The lower half is negative.
    bits.pass(code.length + code.symbol);
    return code.length != 0;
  }

  // The bits and their number, which is 0 for a difference that 8-bit samples cannot have.
  std::pair<uint64_t, int> encode(int64_t difference) const {
    int category = 0;
    while (std::abs(difference) >> category) ++category;
    if (category > kLargestCategory) return {0, 0};
    const Code code = by_category_[category];
    const int64_t value = difference < 0 ? difference + (1 << category) - 1 : difference;
    return {uint64_t(code.bits) << category | uint64_t(value), code.length + category};
  }

 private:
  DcCoder(const Huffman& huffman, std::string table)
      : huffman_(huffman), complete_table_(std::move(table)) {}

  Huffman huffman_;
  std::string complete_table_;
  std::array<Code, kLargestCategory + 1> by_category_{};
};

// The other 63 coefficients (AC) are only passed over, so one look-up can take several symbols.
class AcSkipper {
 public:
  static constexpr int kMostValueBits = 10;
  static constexpr int kMostBits = (kCoefficients - 1) * (kLongestCode + kMostValueBits);

  explicit AcSkipper(const Huffman& huffman) : huffman_(huffman) {
    steps_.fill({0, kUnknown});
    add_steps(0, {0, 0});
  }

  HEADRACE_INLINE bool skip(Bits& bits) const {
    unsigned done = 1;
    while (true) {
      Step step = steps_[bits.soon() >> (64 - kWindow)];
      const unsigned reached = done + step.coefficients;
      if (reached < kCoefficients) {
        bits.pass_quickly(step.bits), done = reached;
      } else if (reached >= kEndOfBlock && reached < kEndOfBlock + kCoefficients) {
        return bits.pass(step.bits), true;
      } else {  // A long code; or the last coefficient, after which symbols are the next block's.
        step = step_of(huffman_.decode(bits.ahead()));
        bits.pass(step.bits), done += step.coefficients;
        if (done >= kCoefficients) return done == kCoefficients || step.coefficients == kEndOfBlock;
      }
    }
  }

 private:
  static constexpr int kWindow = Huffman::kWindow;
  static_assert(57 - (kLongestCode + DcCoder::kLargestCategory) - (kWindow + kMostValueBits) >=
                    kWindow,
                "Bits::soon must still fill a window after the two longest passes");
  static constexpr uint8_t kEndOfBlock = 128, kUnknown = 255;

  struct Step {
    uint8_t bits, coefficients;  // The latter has kEndOfBlock added, if it ends the block.
  };

  static Step step_of(Code code) {
    const uint8_t zeros = code.symbol >> 4, value_bits = code.symbol & 15;
    if (code.length == 0 || value_bits > kMostValueBits) return {0, kUnknown};
    if (value_bits == 0 && zeros != 15) return {code.length, kEndOfBlock};
    return {uint8_t(code.length + value_bits), uint8_t(zeros + 1)};
  }

  // Fills in the windows that start with the `taken.bits` bits of `prefix` and then a whole code.
  void add_steps(unsigned prefix, Step taken) {
    for (const Code& code : huffman_) {
      const int spare = kWindow - taken.bits - code.length;
      if (spare < 0) break;
      const Step own = step_of(code);
      if (own.coefficients == kUnknown) continue;
      const Step step{uint8_t(taken.bits + own.bits),
                      uint8_t(taken.coefficients + own.coefficients)};
      const unsigned first = prefix | code.bits << spare;
      const int rest = kWindow - step.bits;
      if (rest <= 0 || step.coefficients >= kCoefficients / 2) {
        std::fill_n(&steps_[first], 1 << spare, step);
        continue;
      }
      std::fill_n(&steps_[first], 1 << rest, step);
      add_steps(first, step);
      // What follows does not depend on the coefficient's value.
      for (int i = 1 << rest; i < 1 << spare; ++i)
        steps_[first + i] = steps_[first + i - (1 << rest)];
    }
  }

  Huffman huffman_;
  std::array<Step, 1 << kWindow> steps_;
};

}  // namespace headrace::jpeg
