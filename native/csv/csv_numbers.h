// Numbers as people write them in tables. No Python here.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>

namespace headrace::csv {

struct Marks {
  char decimal;
  char thousands;  // Zero for none.
};

inline bool is_digit(char c) { return unsigned(c - '0') < 10; }

inline bool strip_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.substr(0, prefix.size()) == prefix;
  if (found) text.remove_prefix(prefix.size());
  return found;
}

inline std::string_view trimmed(std::string_view text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) text.remove_suffix(1);
  return text;
}

// Spreadsheets write these where others write a space: wide or narrow in UTF-8, or in Windows-1252.
constexpr std::string_view kNoBreakSpaces[] = {"\xC2\xA0", "\xE2\x80\xAF", "\xA0"};

inline bool strip_no_break_space(std::string_view& text) {
  return std::any_of(std::begin(kNoBreakSpaces), std::end(kNoBreakSpaces),
                     [&](std::string_view space) { return strip_prefix(text, space); });
}

inline std::string_view without_any_spaces(std::string_view text) {
  text = trimmed(text);
  strip_no_break_space(text);
  for (std::string_view space : kNoBreakSpaces) {
    const size_t rest = text.size() - std::min(text.size(), space.size());
    if (text.substr(rest) == space) return text.substr(0, rest);
  }
  return text;
}

inline bool equals_in_any_case(std::string_view text, std::string_view lower_case) {
  return std::equal(text.begin(), text.end(), lower_case.begin(), lower_case.end(),
                    [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a + 32 : a) == b; });
}

inline bool is_missing_number(std::string_view text) {
  text = trimmed(text);
  for (std::string_view word : {"", "na", "n/a", "#n/a", "null"}) {
    if (equals_in_any_case(text, word)) return true;
  }
  return false;
}

// The rule of data/narrowing.py: the sizes at which float32 would merge ids or times.
inline bool needs_float64(double value) {
  return std::fabs(value) >= 0x1p24 && std::fabs(value) < 0x1p64;
}

class Number {
 public:
  bool is_integer = false;        // Written without a fraction or an exponent.
  bool has_leading_zero = false;  // As codes do: 007.
  bool is_word = false;           // nan or inf.

  bool read(std::string_view text, Marks marks) {
    // Most cells are short runs of digits, perhaps with a decimal mark.
    const char *p = text.data(), *end = p + text.size();
    if (p == end || text.size() > 15) return read_in_full(text, marks);
    negative_ = *p == '-';
    const char* first = p += negative_;
    uint64_t digits = 0;
    for (; p < end && is_digit(*p); ++p) digits = digits * 10 + (*p - '0');
    if (p == first) return read_in_full(text, marks);
    has_leading_zero = *first == '0' && p - first > 1;
    is_integer = p == end;
    const char* fraction = p += p < end && *p == marks.decimal;
    for (; p < end && is_digit(*p); ++p) digits = digits * 10 + (*p - '0');
    if (p != end) return read_in_full(text, marks);
    digits_ = digits, exponent_ = fraction - end, is_word = is_long_ = false;
    return true;
  }

  // Whether the number is whole and fits int64.
  bool to_integer(int64_t& value) const {
    uint64_t digits = digits_;
    if (!is_integer) {
      if (is_word || is_long_ || exponent_ > 0 || exponent_ < -19) return false;
      for (int64_t i = exponent_; i < 0; ++i, digits /= 10) {
        if (digits % 10) return false;
      }
    }
    if (is_long_ || digits > uint64_t(INT64_MAX) + negative_) return false;
    value = int64_t(negative_ ? 0 - digits : digits);
    return true;
  }

  // For the integers that are too large for `to_integer`.
  bool to_large_unsigned(uint64_t& value) const {
    const char* begin = spelling_.data();
    return is_integer && !negative_ &&
           std::from_chars(begin, begin + spelling_.size(), value).ec == std::errc();
  }

  // The nearest double; infinite if the number is too large.
  double to_double() const {
    static constexpr double kPowers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                         1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                         1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    double size;
    if (is_word) {
      size = digits_ ? std::numeric_limits<double>::infinity() : std::nan("");
    } else if (!is_long_ && digits_ <= uint64_t{1} << 53 && std::abs(exponent_) <= 22) {
      // Both operands are exact, so the one rounding is the right one.
      const double digits = double(int64_t(digits_));
      size = exponent_ < 0 ? digits / kPowers[-exponent_] : digits * kPowers[exponent_];
    } else {
      size = round_in_full();
    }
    return negative_ ? -size : size;
  }

  // Whether `value`, from `to_double`, has other whole digits than those written. Digits that an
  // exponent only implies, as in 6.02e23, do not count.
  bool float64_changes_whole_part(double value) const {
    if (std::fabs(value) < 0x1p53 || !needs_float64(value) || exponent_ > 0) return false;
    char digits[32];
    const int count = std::snprintf(digits, sizeof digits, "%.0f", std::fabs(value));
    const size_t whole = std::min(spelling_.find('e'), spelling_.size()) + exponent_;
    return spelling_.compare(0, whole, digits, count) != 0;
  }

  // Likewise. Float32 keeps six digits of any number, so 1.5e10 loses none of those written.
  bool float32_changes_whole_part(double value) const {
    if (!needs_float64(value) || (exponent_ > 0 && !is_long_ && digits_ < 1'000'000)) return false;
    return std::trunc(value) != double(float(value)) || float64_changes_whole_part(value);
  }

 private:
  bool read_in_full(std::string_view text, Marks marks) {
    text = without_any_spaces(text);
    negative_ = strip_prefix(text, "-") || strip_prefix(text, "\xE2\x88\x92");  // Or U+2212.
    if (!negative_) strip_prefix(text, "+");
    is_integer = has_leading_zero = is_long_ = false;
    exponent_ = 0;
    digits_ = equals_in_any_case(text, "inf") || equals_in_any_case(text, "infinity");
    is_word = digits_ || equals_in_any_case(text, "nan");
    if (is_word) return true;

    spelling_.clear();
    const size_t leading = take_digits(text);
    has_leading_zero = leading > 1 && spelling_[0] == '0';
    if (leading >= 1 && leading <= 3 && spelling_[0] != '0') {
      while (take_thousands_mark(text, marks.thousands)) {
        if (take_digits(text) != 3) return false;
      }
    }
    is_integer = text.empty();
    if (strip_prefix(text, {&marks.decimal, 1})) exponent_ = -int64_t(take_digits(text));
    if (spelling_.empty() || !(text.empty() || take_exponent(text))) return false;

    spelling_.erase(0, std::min(spelling_.find_first_not_of('0'), spelling_.size() - 1));
    is_long_ = spelling_.size() > 19;
    if (!is_long_) {
      for (char c : spelling_) digits_ = digits_ * 10 + (c - '0');
    }
    return true;
  }

  size_t take_digits(std::string_view& text) {
    const size_t count = std::find_if_not(text.begin(), text.end(), is_digit) - text.begin();
    spelling_.append(text.substr(0, count));
    text.remove_prefix(count);
    return count;
  }

  static bool take_thousands_mark(std::string_view& text, char mark) {
    if (mark && strip_prefix(text, {&mark, 1})) return true;
    return mark == ' ' && strip_no_break_space(text);
  }

  bool take_exponent(std::string_view text) {
    if (!strip_prefix(text, "e") && !strip_prefix(text, "E")) return false;
    const bool negative = strip_prefix(text, "-");
    if (!negative) strip_prefix(text, "+");
    int64_t power = 0;
    for (char c : text) {
      if (!is_digit(c)) return false;
      power = std::min<int64_t>(power * 10 + (c - '0'), 1'000'000'000);
    }
    exponent_ += negative ? -power : power;
    return !text.empty();
  }

  double round_in_full() const {
    // Without a decimal mark, so that strtod does not depend on the locale.
    spelling_.append("e").append(std::to_string(exponent_));
#ifdef __cpp_lib_to_chars
    double value;
    const char* begin = spelling_.data();
    if (std::from_chars(begin, begin + spelling_.size(), value).ec == std::errc()) return value;
#endif
    return std::strtod(spelling_.c_str(), nullptr);
  }

  bool negative_ = false;
  bool is_long_ = false;  // The digits do not fit `digits_`.
  uint64_t digits_ = 0;
  int64_t exponent_ = 0;
  mutable std::string spelling_;
};

}  // namespace headrace::csv
