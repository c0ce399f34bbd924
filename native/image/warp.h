// Several affine steps with one interpolation. No Python here.
//
// Each new pixel is traced back through the steps, and each step fills what lies outside its own
// input. So the picture is that of the steps taken one by one. A product of their matrices, which
// is all that OpenCV's warp takes, would bring back what an earlier step cut off.
#pragma once

#include <algorithm>
#include <cmath>

#include "image/pixels.h"

namespace headrace::pixels {

enum Fill { kReflect, kWrap, kNearest, kConstant };

// A row of a float32 array. The new pixel (x, y) comes from (xx x + xy y + x0, yx x + yy y + y0).
struct Step {
  float xx, xy, x0, yx, yy, y0;
  float height, width;  // Of its input.
  float fill, value;
};

namespace warping {

constexpr int kRun = 256;

// Working past a run's end is quicker than finishing it one by one.
inline int whole_vectors(int length) { return (length + 7) / 8 * 8; }

// Lets no NaN through. It is a loop of its own, since GCC vectorises no arithmetic after a choice.
inline void clamp(float* values, int length, float least, float most) {
  for (int i = 0; i < length; ++i) {
    const float raised = values[i] > least ? values[i] : least;
    values[i] = raised < most ? raised : most;
  }
}

// A run of pixels of one new row, on their way back to the source.
struct Trace {
  float x[kRun], y[kRun];
  float kept[kRun], added[kRun];  // The new pixel is kept * the old one + added.
  bool has_constant;

  template <bool kRounds>
  void follow(const Step* steps, int64_t count, int left, int top, int length) {
    const int padded = whole_vectors(length);
    for (int i = 0; i < padded; ++i) x[i] = float(left + i), y[i] = float(top);
    has_constant = false;
    while (count--) {
      const Step step = steps[count];
      for (int i = 0; i < padded; ++i) {
        const float across = x[i], down = y[i];
        x[i] = step.xx * across + step.xy * down + step.x0;
        y[i] = step.yx * across + step.yy * down + step.y0;
      }
      if (step.fill == float(kConstant) && !has_constant) {
        std::fill_n(kept, padded, 1.0f), std::fill_n(added, padded, 0.0f);
        has_constant = true;
      }
      bring_inside<kRounds>(x, padded, step.width, step);
      bring_inside<kRounds>(y, padded, step.height, step);
    }
  }

  template <bool kRounds>
  void bring_inside(float* __restrict at, int length, float side, Step step) {
    constexpr float kFarthest = 1e9f;  // Within an int.
    if (step.fill == float(kReflect)) {
      clamp(at, length, -kFarthest, kFarthest);
      const float period = 2 * side, frequency = 1 / period;
      for (int i = 0; i < length; ++i) {
        const float from_edge = std::abs(at[i] + 0.5f);
        const float in_period = from_edge - period * float(int(from_edge * frequency));
        at[i] = side - 0.5f - std::abs(in_period - side);
      }
    } else if (step.fill == float(kWrap) && side > 1) {  // As TensorFlow wraps.
      clamp(at, length, -kFarthest, kFarthest);
      for (int i = 0; i < length; ++i) at[i] -= side * float(int(at[i] / (side - 1)) - (at[i] < 0));
    } else if (step.fill == float(kConstant)) {
      float inside[kRun];
      for (int i = 0; i < length; ++i)
        inside[i] = (side + 1) / 2 - std::abs(at[i] - (side - 1) / 2);
      clamp(inside, length, 0, 1);
      for (int i = 0; i < length; ++i) {
        const float share = kRounds ? float(int(inside[i] > 0.5f)) : inside[i];
        added[i] += kept[i] * (1 - share) * step.value;
        kept[i] *= share;
      }
    }
    clamp(at, length, 0, side - 1);
  }
};

// Calls `make(trace, length, out)` for each run of the target.
template <bool kRounds, class T, class Make>
void for_each_run(Image<T> target, const Step* steps, int64_t count, const Make& make) {
  with_best_instructions([&] {
    Trace trace;
    for (int top = 0; top < target.height; ++top) {
      for (int left = 0; left < target.width; left += kRun) {
        const int length = int(std::min<int64_t>(kRun, target.width - left));
        trace.follow<kRounds>(steps, count, left, top, length);
        make(trace, length, target.data + top * target.pitch() + left * target.channels);
      }
    }
  });
}

}  // namespace warping

// `steps` are in the order in which they apply. There is at least one, the first has the source's
// height and width, and the source has fewer than 2^31 pixels.
template <class T, class Count>
void warp_bilinear(Image<const T> source, Image<float> target, const Step* steps, int64_t count,
                   Count channels) {
  using namespace warping;
  const int64_t right = source.width > 1 ? channels : 0;
  const int64_t below = source.height > 1 ? source.pitch() : 0;
  const int last_x = int(std::max<int64_t>(source.width - 2, 0)),
            last_y = int(std::max<int64_t>(source.height - 2, 0)), width = int(source.width);
  const int64_t last_whole =
      channels == 3 || channels == 4 ? source.size() - below - right - 4 : -1;

  for_each_run<false>(target, steps, count, [=](Trace& trace, int length, float* out) {
    int corners[kRun], farthest = 0;
    for (int i = 0; i < whole_vectors(length); ++i) {
      const int x = std::min(int(trace.x[i]), last_x), y = std::min(int(trace.y[i]), last_y);
      trace.x[i] -= float(x), trace.y[i] -= float(y);
      corners[i] = y * width + x;
      farthest = std::max(farthest, corners[i]);
    }
    const auto blend = [&](int i, int64_t channel, auto read) {
      const T* corner = source.data + corners[i] * channels + channel;
      const auto a = read(corner), b = read(corner + right);
      const auto c = read(corner + below), d = read(corner + below + right);
      const auto upper = a + (b - a) * trace.x[i], lower = c + (d - c) * trace.x[i];
      return upper + (lower - upper) * trace.y[i];
    };
    // A vector reaches into the next pixel, so those at the ends of the arrays are done singly.
    const int in_vectors = farthest * channels <= last_whole ? length - 1 : 0;
    for (int i = 0; i < in_vectors; ++i)
      blend(i, 0, [](const T* at) { return Four::of(at); }).store(out + i * channels);
    for (int i = in_vectors; i < length; ++i) {
      for (int64_t c = 0; c < channels; ++c)
        out[i * channels + c] = blend(i, c, [](const T* at) { return float(*at); });
    }
    for (int i = 0; trace.has_constant && i < length; ++i) {
      for (int64_t c = 0; trace.kept[i] < 1 && c < channels; ++c)
        out[i * channels + c] = out[i * channels + c] * trace.kept[i] + trace.added[i];
    }
  });
}

template <class T>
void warp_bilinear(Image<const T> source, Image<float> target, const Step* steps, int64_t count) {
  // The processor foresees no reads along a slant, so a source that fits its cache is fetched
  // first.
  constexpr int64_t kCachedBytes = 4 << 20;
  const int64_t bytes = source.size() * int64_t(sizeof(T));
  if (bytes <= kCachedBytes && source.size() <= 4 * target.size()) {
    const volatile char* memory = reinterpret_cast<const char*>(source.data);
    for (int64_t at = 0; at < bytes; at += 64) static_cast<void>(memory[at]);
  }
  const auto warp = [&](auto channels) { warp_bilinear(source, target, steps, count, channels); };
  source.channels == 3 ? warp(std::integral_constant<int64_t, 3>()) : warp(source.channels);
}

// Only copies, so `channels` counts bytes, and a step's `value` is the number of a pixel in
// `fills`.
inline void warp_nearest(Image<const char> source, Image<char> target, const Step* steps,
                         int64_t count, const char* fills) {
  using namespace warping;
  const int width = int(source.width);
  for_each_run<true>(target, steps, count, [=](Trace& trace, int length, char* out) {
    int places[kRun];
    for (int i = 0; i < length; ++i)
      places[i] = int(trace.y[i] + 0.5f) * width + int(trace.x[i] + 0.5f);
    const auto copy = [&](int64_t bytes) {
      for (int i = 0; i < length; ++i)
        std::memcpy(out + i * bytes, source.data + places[i] * bytes, bytes);
    };
    const int64_t bytes = source.channels;  // A copy of a known size is a move or two.
    bytes == 1    ? copy(1)
    : bytes == 3  ? copy(3)
    : bytes == 4  ? copy(4)
    : bytes == 12 ? copy(12)
                  : copy(bytes);
    for (int i = 0; trace.has_constant && i < length; ++i) {
      if (trace.kept[i] == 0)
        std::memcpy(out + i * bytes, fills + int(trace.added[i]) * bytes, bytes);
    }
  });
}

}  // namespace headrace::pixels
