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

// Neither lets NaN through.
HEADRACE_INLINE float at_least(float x, float least) { return x > least ? x : least; }
HEADRACE_INLINE float at_most(float x, float most) { return x < most ? x : most; }
HEADRACE_INLINE float whole_part(float x) { return float(int(at_most(at_least(x, -1e9f), 1e9f))); }

// A run of pixels of one new row, on their way back to the source.
struct Trace {
  float x[kRun], y[kRun];
  float kept[kRun], added[kRun];  // The new pixel is kept * the old one + added.
  bool has_constant;

  template <bool kRounds>
  void follow(const Step* steps, int64_t count, int left, int top, int length) {
    for (int i = 0; i < length; ++i) x[i] = float(left + i), y[i] = float(top);
    has_constant = false;
    while (count--) {
      const Step step = steps[count];
      for (int i = 0; i < length; ++i) {
        const float across = x[i], down = y[i];
        x[i] = step.xx * across + step.xy * down + step.x0;
        y[i] = step.yx * across + step.yy * down + step.y0;
      }
      if (step.fill == float(kConstant) && !has_constant) {
        std::fill_n(kept, length, 1.0f), std::fill_n(added, length, 0.0f);
        has_constant = true;
      }
      bring_inside<kRounds>(x, length, step.width, step);
      bring_inside<kRounds>(y, length, step.height, step);
    }
  }

  template <bool kRounds>
  void bring_inside(float* __restrict at, int length, float side, Step step) {
    if (step.fill == float(kReflect)) {
      const float period = 2 * side, frequency = 1 / period;
      for (int i = 0; i < length; ++i) {
        const float from_edge = std::abs(at[i] + 0.5f);
        const float in_period = from_edge - period * whole_part(from_edge * frequency);
        at[i] = at_most(in_period, period - in_period) - 0.5f;
      }
    } else if (step.fill == float(kWrap) && side > 1) {  // As TensorFlow wraps.
      for (int i = 0; i < length; ++i)
        at[i] -= side * (whole_part(at[i] / (side - 1)) - float(at[i] < 0));
    } else if (step.fill == float(kConstant)) {
      for (int i = 0; i < length; ++i) {
        const float inside = at_most(at_least(at_most(at[i] + 1, side - at[i]), 0), 1);
        const float share = kRounds ? float(inside > 0.5f) : inside;
        added[i] += kept[i] * (1 - share) * step.value;
        kept[i] *= share;
      }
    }
    for (int i = 0; i < length; ++i) at[i] = at_most(at_least(at[i], 0), side - 1);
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
template <class T>
void warp_bilinear(Image<const T> source, Image<float> target, const Step* steps, int64_t count) {
  using namespace warping;
  const int64_t channels = source.channels;
  const int64_t right = source.width > 1 ? channels : 0;
  const int64_t below = source.height > 1 ? source.pitch() : 0;
  const int last_x = int(std::max<int64_t>(source.width - 2, 0)),
            last_y = int(std::max<int64_t>(source.height - 2, 0)), width = int(source.width);
  // A vector may reach into the next pixel, so the last ones are done singly.
  const int64_t last_whole =
      channels == 3 || channels == 4 ? source.size() - below - right - 4 : -1;

  for_each_run<false>(target, steps, count, [=](Trace& trace, int length, float* out) {
    int corners[kRun];
    for (int i = 0; i < length; ++i) {
      const int x = std::min(int(trace.x[i]), last_x), y = std::min(int(trace.y[i]), last_y);
      trace.x[i] -= float(x), trace.y[i] -= float(y);
      corners[i] = y * width + x;
    }
    for (int i = 0; i < length; ++i) {
      const int64_t at = corners[i] * channels;
      const float across = trace.x[i], down = trace.y[i];
      const auto blend = [&](const T* corner, auto read) {
        const auto a = read(corner), b = read(corner + right);
        const auto c = read(corner + below), d = read(corner + below + right);
        const auto upper = a + (b - a) * across, lower = c + (d - c) * across;
        return upper + (lower - upper) * down;
      };
      if (at <= last_whole && i + 1 < length) {
        blend(source.data + at, [](const T* p) { return Four::of(p); }).store(out + i * channels);
        continue;
      }
      for (int64_t c = 0; c < channels; ++c)
        out[i * channels + c] = blend(source.data + at + c, [](const T* p) { return float(*p); });
    }
    for (int i = 0; trace.has_constant && i < length; ++i) {
      for (int64_t c = 0; trace.kept[i] < 1 && c < channels; ++c)
        out[i * channels + c] = out[i * channels + c] * trace.kept[i] + trace.added[i];
    }
  });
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
