// The arithmetic of pooling: combining rows, and turning sums into means. No Python here.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "common/cpu.h"

namespace headrace::pooling {

// The windows along one axis. Window `i` covers [start(i), stop(i)): padding is simply left out.
struct Axis {
  int64_t size, outputs, stride;
  int64_t before, after;                   // The reach of a window, to either side of i * stride.
  int64_t overlap = 0;                     // How many windows share an element, at most.
  int64_t first_whole = 0, end_whole = 0;  // The windows between these touch no padding.

  int64_t start(int64_t i) const { return std::max<int64_t>(i * stride - before, 0); }
  int64_t stop(int64_t i) const { return std::min(i * stride + after, size); }
  int64_t count(int64_t i) const { return stop(i) - start(i); }
  int64_t window() const { return before + after; }
  bool changes() const { return window() > 1 || stride > 1; }

  // Divisions are slow, so they are done once.
  void derive() {
    overlap = std::min((std::min(window(), size) + stride - 1) / stride, outputs);
    first_whole = (before + stride - 1) / stride;
    end_whole = size < after ? 0 : (size - after) / stride + 1;
  }
};

// The outputs [first, last) of an axis.
struct Range {
  int64_t first, last;
  int64_t size() const { return last - first; }
};

// An exact sum of 64-bit integers. Signed ones are shifted up by 2^63, so that no sum is negative.
struct WideSum {
  template <class T>
  static constexpr uint64_t kShift = uint64_t(std::is_signed_v<T>) << 63;
  uint64_t low = 0, high = 0;

  WideSum() = default;
  template <class T>
  explicit WideSum(T value) : low(uint64_t(value) ^ kShift<T>) {}

  WideSum operator+(WideSum other) const {
    other.low += low;
    other.high += high + (other.low < low);
    return other;
  }

  template <class T>
  T mean(uint64_t count) const {
    uint64_t quotient = low, rest = high;
    if (high == 0) {
      quotient = low / count, rest = low % count;
    } else {
      for (int bit = 0; bit < 64; ++bit) {  // Long division, as MSVC has no 128-bit integers.
        rest = rest << 1 | quotient >> 63;
        const bool fits = rest >= count;
        quotient = quotient << 1 | uint64_t(fits);
        rest -= fits ? count : 0;
      }
    }
    quotient += 2 * rest + (quotient & 1) > count;  // To the nearest, and ties to even.
    return T(quotient ^ kShift<T>);
  }
};

struct Max {
  template <class T, class... Others>
  static HEADRACE_INLINE T of(T largest, Others... others) {
    const bool is_nan = has_nan(largest, others...);
    ((largest = largest > others ? largest : others), ...);
    return unless_nan(largest, is_nan);
  }

 private:
  // The last value need not be tested: the comparisons keep it if it is NaN.
  template <class T>
  static HEADRACE_INLINE bool has_nan(T) {
    return false;
  }
  static HEADRACE_INLINE bool has_nan() { return false; }

  template <class T, class... Others>
  static HEADRACE_INLINE bool has_nan(T a, T b, Others... others) {
    if constexpr (std::is_floating_point_v<T>)
      return int(std::isunordered(a, b)) | int(has_nan(others...));
    return false;
  }

  // All bits set is a NaN. Compilers turn a second `?:` into twice as many instructions.
  template <class T>
  static HEADRACE_INLINE T unless_nan(T value, [[maybe_unused]] bool is_nan) {
    if constexpr (std::is_floating_point_v<T>) {
      std::conditional_t<sizeof(T) == 4, int32_t, int64_t> bits;
      std::memcpy(&bits, &value, sizeof bits);
      bits |= -decltype(bits)(is_nan);
      std::memcpy(&value, &bits, sizeof bits);
    }
    return value;
  }
};

struct Sum {
  template <class... T>
  static HEADRACE_INLINE auto of(T... values) {
    return (... + values);
  }
};

// Visits overlapping windows in two passes, however wide they are. A window is split in two at the
// end of an earlier one: the left parts are totalled backwards, and the right parts forwards.
// Nothing is ever subtracted, so an infinity or a huge value affects only its own windows.
template <class Total>
void slide(const Axis axis, Range range, Total total) {
  for (int64_t first = range.first, last; first < range.last; first = last) {
    const int64_t split = axis.stop(first);
    for (last = first + 1; last < range.last && axis.start(last) < split;) ++last;
    for (int64_t i = last - 1, at = split; i >= first; at = axis.start(i--)) {
      if (axis.start(i) < at) total.add(axis.start(i), at, at != split);
      total.store(i);
    }
    for (int64_t i = first + 1, at = split; i < last; at = axis.stop(i++)) {
      if (at < axis.stop(i)) total.add(at, axis.stop(i), at != split);
      if (split < axis.stop(i)) total.merge(i);
    }
  }
}

constexpr int64_t kStripBytes = 256, kVectorBytes = 32;

// Memory is asked for this far ahead, so that it works while the processor does.
constexpr int64_t kLeadBytes = 4096;

// Rows of `width` elements, `pitch` elements apart.
struct Rows {
  const char* data;
  int64_t pitch, width;
  int64_t lead_bytes = 0;  // 0 for rows that are in the cache.
};

// The loops that depend on the type of an element, so that everything else is compiled only once.
struct Reducer {
  int64_t input_bytes;
  // Combines `count` rows into one. With `resume`, `out` counts as one more of them.
  void (*fold)(char* out, const Rows& rows, int64_t count, bool resume);
  // Combines 2 x 2 or 3 x 3 rows, from planes that are `plane` elements apart.
  void (*fold_square)(char* out, const Rows& rows, int64_t count, int64_t plane);
  // Makes `windows` packed rows, each of `count` rows, `stride` apart. A row is whole vectors.
  void (*fold_windows)(char* out, const Rows& rows, int64_t count, int64_t stride, int64_t windows);
  // Pools column by column, for rows too short for vectors. The rows begin with the first window.
  void (*slide_columns)(char* out, const Rows& rows, const Axis& axis, Range range);
};

template <class Op, class In, class Total>
struct Loops {
  // Of one element in `kCount` rows, in as many planes as `kPlaces` reaches.
  template <int kCount, int... kPlaces>
  static HEADRACE_INLINE Total total_of(const In* in, int64_t pitch, int64_t plane,
                                        std::integer_sequence<int, kPlaces...>) {
    return Op::of(Total(in[kPlaces / kCount * plane + kPlaces % kCount * pitch])...);
  }

  template <int kCount, int kPlanes = 1>
  static HEADRACE_INLINE void fold_few(Total* __restrict out, const In* __restrict in,
                                       int64_t width, int64_t pitch, int64_t plane = 0) {
    constexpr std::make_integer_sequence<int, kPlanes * kCount> kPlaces;
    for (int64_t i = 0; i < width; ++i) out[i] = total_of<kCount>(in + i, pitch, plane, kPlaces);
  }

  static HEADRACE_INLINE void fold_rows(Total* __restrict out, const In* __restrict in,
                                        int64_t pitch, int64_t width, int64_t count, bool resume) {
    int64_t row = resume ? 0 : std::min<int64_t>(count, 3);
    if (row == 1) fold_few<1>(out, in, width, pitch);
    if (row == 2) fold_few<2>(out, in, width, pitch);
    if (row == 3) fold_few<3>(out, in, width, pitch);
    for (; row < count; ++row) {
      for (int64_t i = 0; i < width; ++i) out[i] = Op::of(out[i], Total(in[row * pitch + i]));
    }
  }

  static HEADRACE_INLINE void fold_strips(char* target, Rows rows, int64_t count, bool resume) {
    constexpr int64_t kStrip = kStripBytes / sizeof(In);
    Total* const out = reinterpret_cast<Total*>(target);
    const In* const in = reinterpret_cast<const In*>(rows.data);
    int64_t at = 0;
    // Strips of many rows at once would be more streams than the hardware can follow.
    for (; count <= 4 && at + kStrip <= rows.width; at += kStrip) {
      for (int64_t row = 0; rows.lead_bytes && row < count; ++row) {
        prefetch_beyond(in + row * rows.pitch + at, rows.lead_bytes, kStripBytes);
      }
      fold_rows(out + at, in + at, rows.pitch, kStrip, count, resume);
    }
    fold_rows(out + at, in + at, rows.pitch, rows.width - at, count, resume);
  }

  template <int kCount>
  static HEADRACE_INLINE void fold_square_of(char* target, Rows rows, int64_t plane) {
    constexpr int64_t kLine = 64 / sizeof(In);
    Total* const out = reinterpret_cast<Total*>(target);
    const In* const in = reinterpret_cast<const In*>(rows.data);
    int64_t at = 0;
    for (; at + kLine <= rows.width; at += kLine) {
      // The last two are new at the usual stride.
      for (int d = kCount - 2; d < kCount; ++d) {
        for (int h = kCount - 2; h < kCount; ++h)
          prefetch_beyond(in + d * plane + h * rows.pitch + at, rows.lead_bytes, 1);
      }
      fold_few<kCount, kCount>(out + at, in + at, kLine, rows.pitch, plane);
    }
    fold_few<kCount, kCount>(out + at, in + at, rows.width - at, rows.pitch, plane);
  }

  static void fold_square(char* out, const Rows& rows, int64_t count, int64_t plane) {
    with_best_instructions([&] {
      count == 2 ? fold_square_of<2>(out, rows, plane) : fold_square_of<3>(out, rows, plane);
    });
  }

  static HEADRACE_INLINE void fold_vectors(char* target, Rows rows, int64_t count, int64_t stride,
                                           int64_t windows) {
    constexpr int64_t kLanes = kVectorBytes / sizeof(In);
    Total* out = reinterpret_cast<Total*>(target);
    const In* in = reinterpret_cast<const In*>(rows.data);
    for (; windows > 0; --windows, in += stride * rows.pitch) {
      for (int64_t at = 0; at < rows.width; at += kLanes, out += kLanes) {
        Total lanes[kLanes];  // Compilers would check `out` for overlap at every turn.
        fold_rows(lanes, in + at, rows.pitch, kLanes, count, false);
        for (int64_t i = 0; i < kLanes; ++i) out[i] = lanes[i];
      }
    }
  }

  static void fold(char* out, const Rows& rows, int64_t count, bool resume) {
    with_best_instructions([&] { fold_strips(out, rows, count, resume); });
  }

  static void fold_windows(char* out, const Rows& rows, int64_t count, int64_t stride,
                           int64_t windows) {
    with_best_instructions([&] {
      if (count == 2) return fold_vectors(out, rows, 2, stride, windows);
      if (count == 3) return fold_vectors(out, rows, 3, stride, windows);
      fold_vectors(out, rows, count, stride, windows);
    });
  }

  struct ColumnTotal {
    const In* in;
    Total* out;
    int64_t pitch, width, first_row, first_output;
    Total value{};

    Total read(int64_t row) const { return Total(in[(row - first_row) * pitch]); }
    Total& output(int64_t i) const { return out[(i - first_output) * width]; }
    void add(int64_t start, int64_t stop, bool resume) {
      if (!resume) value = read(start++);
      for (; start < stop; ++start) value = Op::of(value, read(start));
    }
    void store(int64_t i) const { output(i) = value; }
    void merge(int64_t i) const { output(i) = Op::of(output(i), value); }
  };

  static void slide_columns(char* out, const Rows& rows, const Axis& axis, Range range) {
    for (int64_t column = 0; column < rows.width; ++column) {
      slide(axis, range,
            ColumnTotal{reinterpret_cast<const In*>(rows.data) + column,
                        reinterpret_cast<Total*>(out) + column, rows.pitch, rows.width,
                        axis.start(range.first), range.first});
    }
  }

  static Reducer reducer() { return {sizeof(In), fold, fold_square, fold_windows, slide_columns}; }
};

template <class T, class Total>
void divide(char* target, const char* source, int64_t size, int64_t count) {
  T* __restrict out = reinterpret_cast<T*>(target);
  const Total* __restrict sums = reinterpret_cast<const Total*>(source);
  for (int64_t i = 0; i < size; ++i) {
    if constexpr (std::is_same_v<Total, WideSum>) {
      out[i] = sums[i].template mean<T>(uint64_t(count));
    } else if constexpr (std::is_integral_v<T>) {
      constexpr double kRounder = 0x1.8p52;  // A sum this large has no room for a fraction.
      out[i] = T(int32_t(sums[i] / double(count) + kRounder - kRounder));
    } else {
      out[i] = T(sums[i] / double(count));
    }
  }
}

// One kind of pooling for one dtype.
struct Kernel {
  Reducer of_input, of_totals;
  void (*divide)(char* out, const char* sums, int64_t size, int64_t count);  // Null for maxima.
};

template <class T>
Kernel kernel_for(bool average) {
  if (!average) return {Loops<Max, T, T>::reducer(), Loops<Max, T, T>::reducer(), nullptr};
  // A double holds every sum of small integers exactly.
  using Total = std::conditional_t<std::is_integral_v<T> && (sizeof(T) > 2), WideSum, double>;
  return {Loops<Sum, T, Total>::reducer(), Loops<Sum, Total, Total>::reducer(), divide<T, Total>};
}

}  // namespace headrace::pooling
