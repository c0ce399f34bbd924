// Resizing bytes. The loops for this processor must match the portable ones, and stay near floats.
#include "image/resize.h"

#include "check.h"

using namespace headrace::resizing;

// The first five bytes are the old and new sizes and the channels. The rest is repeated as pixels.
void check_input(std::string_view input) {
  if (input.size() < 6) return;
  const auto size = [&](int at) { return int64_t(uint8_t(input[at]) % 100 + 1); };
  const int64_t channels = size(4) % 4 + 1;
  std::vector<uint8_t> pixels(size(0) * size(1) * channels);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = input[5 + i % (input.size() - 5)];
  const auto resized = [&](auto function) {
    std::vector<uint8_t> result(size(2) * size(3) * channels);
    function(Image<const uint8_t>{{pixels.data(), size(1) * channels}, size(0), size(1), channels},
             Image<uint8_t>{{result.data(), size(3) * channels}, size(2), size(3), channels});
    return result;
  };
  const auto best = resized(resize<uint8_t>);
  const auto floats = resized(resize_with<Loops<uint8_t, InFloats<uint8_t>>, uint8_t>);
  for (size_t i = 0; i < best.size(); ++i) CHECK(std::abs(best[i] - floats[i]) <= 2);
  CHECK(best == floats || best == resized(resize_with<ByteLoops, uint8_t>));
}
