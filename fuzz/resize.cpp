// Resizing bytes. The loops for this processor must match the portable ones, and stay near floats.
// Warping them too: no step, however wild its numbers, may lead outside the image.
#include "image/resize.h"

#include "check.h"
#include "image/resample.h"
#include "image/warp.h"

using Bytes = headrace::pixels::Image<const uint8_t>;

// The input's last bytes are the matrices of two steps.
void check_warps(Bytes source, int64_t height, int64_t width, std::string_view input) {
  using namespace headrace::pixels;
  Step steps[2] = {{1, 0, 0, 0, 1, 0, float(source.height), float(source.width), 0, 0},
                   {1, 0, 0, 0, 1, 0, float(width), float(height), 0, 1}};
  constexpr size_t kMatrixBytes = 6 * sizeof(float);
  for (Step& step : steps) {
    step.fill = float(input.back() & 3);
    if (input.size() <= kMatrixBytes + 1) continue;
    input.remove_suffix(kMatrixBytes + 1);
    std::memcpy(&step, input.data() + input.size(), kMatrixBytes);
  }
  std::vector<float> floats(height * width * source.channels);
  warp_bilinear(source, {floats.data(), height, width, source.channels}, steps, 2);
  for (const float value : floats) CHECK(value > -0.01f && value < 255.01f);
  std::vector<char> copied(floats.size()), fills(2 * source.channels);
  const auto* bytes = reinterpret_cast<const char*>(source.data);
  warp_nearest({bytes, source.height, source.width, source.channels},
               {copied.data(), height, width, source.channels}, steps, 2, fills.data());
}

// A filter of one tap only picks pixels, and so does one of two taps with all weight on the second.
void check_resample(Bytes source, int64_t height, int64_t width) {
  using namespace headrace::pixels;
  const std::vector<float> ones(std::max(height, width), 1);
  const std::vector<int64_t> rows(height, source.height - 1), columns(width, source.width - 1);
  std::vector<uint8_t> result(height * width * source.channels);
  resample<uint8_t, uint8_t>(source, {result.data(), height, width, source.channels},
                             {rows.data(), ones.data(), 1}, {columns.data(), ones.data(), 1});
  CHECK(result.back() == source.data[source.size() - 1]);
  if (source.height < 2 || source.width < 2) return;
  std::vector<float> pairs(2 * ones.size());
  for (size_t i = 1; i < pairs.size(); i += 2) pairs[i] = 1;
  const std::vector<int64_t> above(height, source.height - 2), left(width, source.width - 2);
  std::vector<uint8_t> blended(result.size());
  resample<uint8_t, uint8_t>(source, {blended.data(), height, width, source.channels},
                             {above.data(), pairs.data(), 2}, {left.data(), pairs.data(), 2});
  CHECK(blended == result);
}

// The first five bytes are the old and new sizes and the channels. The rest is repeated as pixels.
void check_input(std::string_view input) {
  using namespace headrace::resizing;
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
  const Bytes source{pixels.data(), size(0), size(1), channels};
  check_warps(source, size(2), size(3), input);
  check_resample(source, size(2), size(3));
}
