// Undoes the filters of a PNG's rows (PNG specification, section 9). No Python here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace headrace::png {

enum RowFilter : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

inline int paeth(int left, int above, int corner) {
  const int to_left = std::abs(above - corner), to_above = std::abs(left - corner);
  const int to_corner = std::abs(left + above - 2 * corner);
  const int other = to_above <= to_corner ? above : corner;
  return to_left <= std::min(to_above, to_corner) ? left : other;
}

// Undoes the bytes from `start` to `stop`. The pixel to the left stays in registers.
template <int kChannels, class Predict>
void undo(uint8_t* out, const uint8_t* in, const uint8_t* above, int64_t start, int64_t stop,
          Predict predict) {
  uint8_t left[kChannels] = {}, corner[kChannels] = {};
  if (start) {
    std::copy_n(out + start - kChannels, kChannels, left);
    std::copy_n(above + start - kChannels, kChannels, corner);
  }
  for (int64_t at = start; at < stop; at += kChannels) {
    for (int c = 0; c < kChannels; ++c) {
      const uint8_t up = above[at + c];
      out[at + c] = left[c] = uint8_t(in[at + c] + predict(left[c], up, corner[c]));
      corner[c] = up;
    }
  }
}

// Where the left pixel equals the corner, Paeth predicts the one above. So in the flat areas of
// masks and drawings, where nothing is added to that, whole stretches are copies.
template <int kChannels>
void undo_paeth(uint8_t* out, const uint8_t* in, const uint8_t* above, int64_t length) {
  constexpr int kStretch = 16 * kChannels;
  constexpr uint8_t kZeros[kStretch] = {};
  for (int64_t at = 0; at < length; at += kStretch) {
    if (at + kStretch <= length && !std::memcmp(in + at, kZeros, kStretch) &&
        (!at || !std::memcmp(out + at - kChannels, above + at - kChannels, kChannels))) {
      std::memcpy(out + at, above + at, kStretch);
    } else {
      undo<kChannels>(out, in, above, at, std::min(at + kStretch, length),
                      [](int left, int up, int corner) { return paeth(left, up, corner); });
    }
  }
}

// `in` has `height` rows, each a filter's number and `length` bytes. False if a filter is unknown.
template <int kChannels>
bool unfilter(uint8_t* out, const uint8_t* in, int64_t height, int64_t length) {
  const std::vector<uint8_t> zeros(length);
  const uint8_t* above = zeros.data();
  for (int64_t row = 0; row < height; ++row, above = out, out += length, in += length) {
    switch (*in++) {
      case kNone:
        std::copy_n(in, length, out);
        break;
      case kSub:
        undo<kChannels>(out, in, above, 0, length, [](int left, int, int) { return left; });
        break;
      case kUp:
        for (int64_t i = 0; i < length; ++i) out[i] = uint8_t(in[i] + above[i]);
        break;
      case kAverage:
        undo<kChannels>(out, in, above, 0, length,
                        [](int left, int up, int) { return (left + up) / 2; });
        break;
      case kPaeth:
        undo_paeth<kChannels>(out, in, above, length);
        break;
      default:
        return false;
    }
  }
  return true;
}

}  // namespace headrace::png
