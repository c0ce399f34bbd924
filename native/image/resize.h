// Antialiased bilinear resizing: a triangle filter down the columns, then along the rows.
// No Python here.
//
// Blending whole rows fills vectors, and blending neighbouring pixels does not. So a band of rows
// is turned on its side for the second pass, which is then the same loop as the first.
#pragma once

#include <cmath>
#include <vector>

#include "image/resize_rows.h"

namespace headrace::resizing {

template <class T>
struct Image {
  Rows<T> rows;
  int64_t height, width, channels;
};

// Along one axis, the old pixels that make each new one. Weights beyond an edge are left out.
template <class Loops>
class Filter {
 public:
  Filter(int64_t old_size, int64_t new_size) {
    taps_.reserve(new_size);
    weights_.reserve(2 * (old_size + new_size));
    const double step = double(old_size) / double(new_size), reach = std::max(step, 1.0);
    for (int64_t i = 0; i < new_size; ++i) {
      const double centre = (double(i) + 0.5) * step - 0.5;
      const auto height = [&](int64_t at) { return reach - std::abs(double(at) - centre); };
      const int64_t first = std::max<int64_t>(int64_t(centre - reach + 1), 0);
      const int64_t end = std::min(int64_t(std::ceil(centre + reach)), old_size);
      double total = 0;
      for (int64_t at = first; at < end; ++at) total += height(at);
      taps_.push_back({first, end - first, weights_.size()});
      for (int64_t at = first; at < end; ++at)
        weights_.push_back(Loops::weight(height(at) / total));
    }
  }

  // Makes new row `i`, of `length` elements.
  template <class T>
  void blend(int64_t i, T* out, Rows<const T> in, int64_t length) const {
    const Taps& taps = taps_[i];
    Loops::blend(out, {in[taps.first], in.pitch}, &weights_[taps.weights_at], taps.count, length);
  }

 private:
  struct Taps {
    int64_t first, count;
    size_t weights_at;
  };
  std::vector<Taps> taps_;
  std::vector<typename Loops::Weight> weights_;
};

template <class Loops, class T>
void resize_with(Image<const T> source, Image<T> target) {
  constexpr int64_t kBand = Loops::kSide;
  const Filter<Loops> down(source.height, target.height), across(source.width, target.width);
  const int64_t old_length = source.width * source.channels,
                new_length = target.width * target.channels;
  const int64_t pitch = (std::max(old_length, new_length) + kBand - 1) / kBand * kBand;
  const int64_t pixel = source.channels * kBand;  // A column of pixels, once on its side.
  std::vector<T> memory(2 * kBand * pitch);
  T *const one = memory.data(), *const other = one + kBand * pitch;

  for (int64_t top = 0; top < target.height; top += kBand) {
    const int64_t rows = std::min(kBand, target.height - top);
    for (int64_t row = 0; row < rows; ++row)
      down.blend(top + row, one + row * pitch, source.rows, old_length);
    for (int64_t at = 0; at < old_length; at += kBand)
      Loops::transpose({other + at * kBand, kBand}, {one + at, pitch});
    for (int64_t x = 0; x < target.width; ++x)
      across.blend(x, one + x * pixel, {other, pixel}, pixel);
    // Whole tiles go straight to the target.
    const int64_t whole = rows == kBand ? new_length / kBand * kBand : 0;
    for (int64_t at = 0; at < new_length; at += kBand) {
      const Rows<T> out = at < whole ? Rows<T>{target.rows[top] + at, target.rows.pitch}
                                     : Rows<T>{other + at, pitch};
      Loops::transpose(out, {one + at * kBand, kBand});
    }
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(other + row * pitch + whole, new_length - whole, target.rows[top + row] + whole);
    }
  }
}

// The images have the same channels, and no side of 0.
template <class T>
void resize(Image<const T> source, Image<T> target) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    constexpr int kMostFactor = InFixedPoint::kMostTerms / 2;
    if (source.height < kMostFactor * target.height && source.width < kMostFactor * target.width) {
#ifdef HEADRACE_AVX2
      if (has_avx2()) return resize_with<Avx2ByteLoops>(source, target);
#endif
      return resize_with<ByteLoops>(source, target);
    }
  }
  resize_with<Loops<T, InFloats<T>>>(source, target);
}

}  // namespace headrace::resizing
