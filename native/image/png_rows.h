// Undoes the filters of a PNG's rows (PNG specification, section 9). No Python here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace headrace::png {

enum RowFilter : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

inline int paeth(int left, int above, int corner) {
  const int to_left = std::abs(above - corner), to_above = std::abs(left - corner);
  const int to_corner = std::abs(left + above - 2 * corner);
  const int other = to_above <= to_corner ? above : corner;
  return to_left <= std::min(to_above, to_corner) ? left : other;
}

// The pixel to the left stays in registers.
template <int kChannels, class Predict>
void undo(uint8_t* out, const uint8_t* in, const uint8_t* above, int64_t length, Predict predict) {
  uint8_t left[kChannels] = {}, corner[kChannels] = {};
  for (int64_t at = 0; at < length; at += kChannels) {
    for (int c = 0; c < kChannels; ++c) {
      const uint8_t up = above[at + c];
      out[at + c] = left[c] = uint8_t(in[at + c] + predict(left[c], up, corner[c]));
      corner[c] = up;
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
        undo<kChannels>(out, in, above, length, [](int left, int, int) { return left; });
        break;
      case kUp:
        for (int64_t i = 0; i < length; ++i) out[i] = uint8_t(in[i] + above[i]);
        break;
      case kAverage:
        undo<kChannels>(out, in, above, length,
                        [](int left, int up, int) { return (left + up) / 2; });
        break;
      case kPaeth:
        undo<kChannels>(out, in, above, length, [](int a, int b, int c) { return paeth(a, b, c); });
        break;
      default:
        return false;
    }
  }
  return true;
}

}  // namespace headrace::png
