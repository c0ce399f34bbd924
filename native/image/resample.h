// Resizing with any separable filter, in floats: down the columns, then along the rows.
// No Python here.
#pragma once

#include <algorithm>
#include <vector>

#include "image/pixels.h"

namespace headrace::pixels {

// New pixel `i` is a sum of `taps` old ones from `starts[i]` on, which all lie inside the image.
struct Filter {
  const int64_t* starts;
  const float* weights;
  int64_t taps;
};

namespace resampling {

template <class T>
void blend_rows(float* __restrict out, const T* in, int64_t length, const float* weights,
                int64_t taps) {
  if (taps == 2) {  // TensorFlow's default filter, in one pass.
    // In this form equal pixels keep their value exactly, so a later cast cannot make 255 a 254.
    const float lower = weights[1];
    for (int64_t i = 0; i < length; ++i) out[i] = in[i] + (float(in[length + i]) - in[i]) * lower;
    return;
  }
  std::fill_n(out, length, 0.0f);
  for (int64_t tap = 0; tap < taps; ++tap, in += length) {
    const float weight = weights[tap];
    for (int64_t i = 0; i < length; ++i) out[i] += in[i] * weight;
  }
}

// Reads and writes up to three floats beyond the rows.
template <class Count>
void blend_pixels(float* out, const float* in, int64_t width, int64_t channels, Filter filter,
                  Count taps) {
  for (int64_t x = 0; x < width; ++x) {
    const float* weights = filter.weights + x * taps;
    int64_t channel = 0;
    do {
      const float* first = in + filter.starts[x] * channels + channel;
      Four sum = Four::of(first);
      if (taps == 2) {
        sum = sum + (Four::of(first + channels) - sum) * weights[1];
      } else {
        sum = sum * weights[0];
        for (int64_t tap = 1; tap < taps; ++tap)
          sum = sum + Four::of(first + tap * channels) * weights[tap];
      }
      sum.store(out + x * channels + channel);
    } while ((channel += 4) < channels);
  }
}

inline void put(float* out, const float* in, int64_t length) { std::copy_n(in, length, out); }

inline void put(uint8_t* __restrict out, const float* in, int64_t length) {
  for (int64_t i = 0; i < length; ++i) out[i] = uint8_t(std::clamp(int(in[i] + 0.5f), 0, 255));
}

}  // namespace resampling

// Bytes are only made from bytes, so no sum is too large for an int.
template <class T, class Result>
void resample(Image<const T> source, Image<Result> target, Filter down, Filter across) {
  using namespace resampling;
  std::vector<float> wide(source.pitch() + 3), narrow(target.pitch() + 3);
  with_best_instructions([&] {
    for (int64_t y = 0; y < target.height; ++y) {
      blend_rows(wide.data(), source.data + down.starts[y] * source.pitch(), source.pitch(),
                 down.weights + y * down.taps, down.taps);
      const auto blend = [&](auto taps) {
        blend_pixels(narrow.data(), wide.data(), target.width, target.channels, across, taps);
      };
      across.taps == 2 ? blend(std::integral_constant<int64_t, 2>()) : blend(across.taps);
      put(target.data + y * target.pitch(), narrow.data(), target.pitch());
    }
  });
}

}  // namespace headrace::pixels
