// Undoing a PNG's row filters, against a reading that takes one byte at a time.
#include <array>

#include "check.h"
#include "image/png_rows.h"

using namespace headrace::png;

namespace {

int nearest(int left, int above, int corner) {
  const int estimate = left + above - corner;
  int best = left;
  for (const int other : {above, corner}) {
    if (std::abs(estimate - other) < std::abs(estimate - best)) best = other;
  }
  return best;
}

}  // namespace

void check_input(std::string_view input) {
  if (input.size() < 2) return;
  const int channels = uint8_t(input[0]) % 4 + 1, length = (uint8_t(input[1]) + 1) * channels;
  const int height = int(input.size() - 2) / (length + 1);
  // Buffers of the exact size, so that the sanitizer sees any step outside them.
  const std::vector<uint8_t> rows(input.begin() + 2, input.begin() + 2 + height * (length + 1));
  std::vector<uint8_t> got(height * length), want(got.size());

  constexpr std::array kByChannels{unfilter<1>, unfilter<2>, unfilter<3>, unfilter<4>};
  const bool accepted = kByChannels[channels - 1](got.data(), rows.data(), height, length);

  const auto at = [&](int y, int x) { return y < 0 || x < 0 ? 0 : int(want[y * length + x]); };
  for (int y = 0; y < height; ++y) {
    const uint8_t* row = &rows[y * (length + 1)];
    if (row[0] > kPaeth) return CHECK(!accepted);
    for (int x = 0; x < length; ++x) {
      const int left = at(y, x - channels), above = at(y - 1, x), corner = at(y - 1, x - channels);
      const int predictions[] = {0, left, above, (left + above) / 2, nearest(left, above, corner)};
      want[y * length + x] = uint8_t(row[1 + x] + predictions[row[0]]);
    }
  }
  CHECK(accepted && got == want);
}
