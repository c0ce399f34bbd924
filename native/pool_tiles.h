// Pools an array of shape [batch, depth, height, width, channels] one axis at a time, in tiles that
// fit the cache. Tiles depend only on the shape, so the number of threads cannot change a result.
#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "pool_rows.h"

namespace headrace::pooling {

constexpr int64_t kTileBytes = 48 << 10, kMostBytesAhead = 256 << 10;
constexpr int64_t kMostRereads = 4;  // Beyond this overlap, sliding beats reading every window.
constexpr int64_t kShortRowBytes = 32, kFewColumns = 4;

using Tile = std::array<Range, 3>;

struct Plan {
  Kernel kernel;
  std::array<Axis, 3> axes;
  int64_t batch, channels;
  const char* input;
  char* output;
  std::array<int64_t, 3> tile{};  // Outputs along each axis.
  std::array<int64_t, 3> tiles_along{};

  int64_t tiles() const { return batch * tiles_along[0] * tiles_along[1] * tiles_along[2]; }

  // The item of the batch that a tile belongs to, and its outputs.
  std::pair<int64_t, Tile> locate(int64_t number) const {
    Tile ranges;
    for (int a = 2; a >= 0; --a) {
      int64_t first = 0;
      if (tiles_along[a] > 1) {
        first = number % tiles_along[a] * tile[a];
        number /= tiles_along[a];
      }
      ranges[a] = {first, std::min(first + tile[a], axes[a].outputs)};
    }
    return {number, ranges};
  }

  void choose_tile() {
    for (int a = 0; a < 3; ++a) {
      axes[a].derive();
      tile[a] = axes[a].outputs;
    }
    for (int a = 0; a < 3; ++a) {
      // Neighbouring tiles both work on the inputs that they share, so those must be a small part.
      const int64_t overlap = axes[a].overlap;
      const bool shares_work = overlap > (a == 0 ? kMostRereads : 1);
      const int64_t least = shares_work ? 4 * overlap : 1;
      while (tile[a] >= 2 * least && tile_bytes() > kTileBytes) tile[a] = (tile[a] + 1) / 2;
      tiles_along[a] = (axes[a].outputs + tile[a] - 1) / tile[a];
    }
  }

  double tile_bytes() const {
    double bytes = double(kernel.of_totals.input_bytes * channels) * double(tile[0]);
    for (int a = 1; a < 3; ++a) {
      const int64_t inputs = (tile[a] - 1) * axes[a].stride + axes[a].window();
      bytes *= double(std::max(tile[a], std::min(inputs, axes[a].size)));
    }
    return bytes;
  }
};

class Scratch {
 public:
  char* reserve(int64_t bytes) {
    if (bytes > capacity_) {
      memory_.reset(new char[size_t(bytes) + kLine]);
      capacity_ = bytes;
    }
    return memory_.get() + (kLine - reinterpret_cast<uintptr_t>(memory_.get()) % kLine);
  }

 private:
  static constexpr size_t kLine = 64;
  std::unique_ptr<char[]> memory_;
  int64_t capacity_ = 0;
};

// out[i] = in[i * step] for items of `bytes` bytes. A fixed size makes each copy a plain move.
template <int64_t kBytes = kShortRowBytes>
void copy_every(char* out, const char* in, int64_t count, int64_t step, int64_t bytes) {
  if (bytes == kBytes) {
    for (int64_t i = 0; i < count; ++i, out += kBytes) {
      std::memcpy(out, in + i * step * kBytes, kBytes);
    }
  } else if constexpr (kBytes > 1) {
    copy_every<kBytes - (kBytes > 4 ? 4 : 1)>(out, in, count, step, bytes);
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * bytes, in + i * step * bytes, bytes);
  }
}

// One thread's part of the work.
class Worker {
 public:
  explicit Worker(const Plan& plan)
      : plan_(plan), total_bytes_(plan.kernel.of_totals.input_bytes) {}

  void pool_tile(int64_t number) {
    const auto [item, tile] = plan_.locate(number);
    Box box = input_of(item, tile);
    look_ahead(number + 1);
    for (int a = 0, passes = 0; a < 3; ++a) {
      const bool changes = plan_.axes[a].window() > 1 || plan_.axes[a].stride > 1;
      if (changes || (a == 2 && passes == 0)) {
        box = pool_box(box, a, tile[a], passes_[passes++ % 2]);
      }
    }
    write(box, item, tile);
  }

 private:
  // A part of the input, or of the totals so far. Pitches count elements.
  struct Box {
    const Reducer* reducer;
    const char* data;
    std::array<int64_t, 3> shape, pitch;

    const char* at(int64_t d, int64_t h) const {
      return data + (d * pitch[0] + h * pitch[1]) * reducer->input_bytes;
    }
  };

  // One pass over some rows, which start with the first window of `range`.
  struct Pass {
    const Reducer& reducer;
    const Axis& axis;
    Range range;
    Rows rows;
    char* out;
    int64_t out_pitch;  // In bytes.

    Rows rows_from(int64_t row) const {
      const int64_t skipped = (row - axis.start(range.first)) * rows.pitch;
      return {rows.data + skipped * reducer.input_bytes, rows.pitch, rows.width, rows.ahead};
    }
    char* output(int64_t i) const { return out + (i - range.first) * out_pitch; }
  };

  struct RowTotal {
    const Pass& pass;
    const Reducer& of_totals;
    char* value;

    void add(int64_t start, int64_t stop, bool resume) const {
      pass.reducer.fold(value, pass.rows_from(start), stop - start, resume);
    }
    void store(int64_t i) const {
      std::memcpy(pass.output(i), value, pass.rows.width * of_totals.input_bytes);
    }
    void merge(int64_t i) const {
      of_totals.fold(pass.output(i), {value, 0, pass.rows.width, pass.rows.ahead}, 1, true);
    }
  };

  Box input_of(int64_t item, const Tile& tile) const {
    Box box{&plan_.kernel.of_input, plan_.input, {}, {}};
    int64_t pitch = plan_.channels, offset = 0;
    for (int a = 2; a >= 0; --a) {
      const Axis& axis = plan_.axes[a];
      box.shape[a] = axis.stop(tile[a].last - 1) - axis.start(tile[a].first);
      box.pitch[a] = pitch;
      offset += axis.start(tile[a].first) * pitch;
      pitch *= axis.size;
    }
    box.data += (item * pitch + offset) * box.reducer->input_bytes;
    return box;
  }

  void look_ahead(int64_t number) {
    ahead_ = {};
    if (number == plan_.tiles()) return;
    const auto [item, tile] = plan_.locate(number);
    const Box box = input_of(item, tile);
    const Axis& depth = plan_.axes[0];
    const int64_t d = tile[0].first, element = box.reducer->input_bytes;
    const int64_t seen = d == 0 ? 0 : std::max<int64_t>(depth.stop(d - 1) - depth.start(d), 0);
    const int64_t line = box.shape[2] * plan_.channels, bytes = box.shape[1] * line * element;
    const int64_t planes = box.shape[0] - seen;
    const bool has_gaps = box.shape[1] > 1 && line != box.pitch[1];
    if (has_gaps || planes == 0 || planes * bytes > kMostBytesAhead) return;
    ahead_ = {box.at(seen, 0), box.pitch[0] * element, planes, bytes};
  }

  Box pool_box(const Box& in, int a, Range range, Scratch& scratch) {
    auto shape = in.shape;
    shape[a] = range.size();
    const int64_t line = shape[2] * plan_.channels, plane = shape[1] * line;
    char* const out = scratch.reserve(shape[0] * plane * total_bytes_);
    const Box result{&plan_.kernel.of_totals, out, shape, {plane, line, plan_.channels}};
    const bool whole_planes = a == 0 && in.pitch[1] == line;
    const int64_t width = whole_planes ? plane : a == 2 ? plan_.channels : line;
    const int64_t depth = a == 0 ? 1 : shape[0], height = a == 1 || whole_planes ? 1 : shape[1];
    for (int64_t d = 0; d < depth; ++d) {
      for (int64_t h = 0; h < height; ++h) {
        pool_rows({*in.reducer, plan_.axes[a], range,
                   Rows{in.at(d, h), in.pitch[a], width, &ahead_},
                   out + (d * plane + h * line) * total_bytes_, result.pitch[a] * total_bytes_});
      }
    }
    return result;
  }

  void pool_rows(const Pass& pass) {
    const Axis& axis = pass.axis;
    const int64_t width = pass.rows.width, row_bytes = width * total_bytes_;
    const bool packed = pass.rows.pitch == width && pass.out_pitch == row_bytes;
    const bool rereads_little = axis.overlap <= kMostRereads;
    const Range whole{std::max(pass.range.first, axis.first_whole),
                      std::min(pass.range.last, axis.end_whole)};
    if (packed && rereads_little && row_bytes <= kShortRowBytes && axis.stride <= 4 &&
        whole.size() >= 4) {
      fold_each(pass, {pass.range.first, whole.first});
      fold_together(pass, whole);
      fold_each(pass, {whole.last, pass.range.last});
    } else if (packed && width <= kFewColumns) {
      pass.reducer.slide_columns(pass.out, pass.rows, axis, pass.range);
    } else if (rereads_little) {
      fold_each(pass, pass.range);
    } else {
      slide(axis, pass.range, RowTotal{pass, plan_.kernel.of_totals, spare_.reserve(row_bytes)});
    }
  }

  static void fold_each(const Pass& pass, Range range) {
    for (int64_t i = range.first; i < range.last; ++i) {
      const Rows rows = pass.rows_from(pass.axis.start(i));
      pass.reducer.fold(pass.output(i), rows, pass.axis.count(i), false);
    }
  }

  // Short rows fill no vector. So pool at stride 1, as one long row, and keep the windows wanted.
  void fold_together(const Pass& pass, Range whole) {
    const int64_t stride = pass.axis.stride;
    Rows rows = pass.rows_from(pass.axis.start(whole.first));
    rows.width *= (whole.size() - 1) * stride + 1;
    char* const out = pass.output(whole.first);
    char* const every = stride == 1 ? out : spare_.reserve(rows.width * total_bytes_);
    pass.reducer.fold(every, rows, pass.axis.window(), false);
    if (stride > 1) copy_every(out, every, whole.size(), stride, pass.out_pitch);
  }

  void write(const Box& totals, int64_t item, const Tile& tile) const {
    const auto& [depth, height, width] = plan_.axes;
    const int64_t pixel_bytes = plan_.channels * plan_.kernel.of_input.input_bytes;
    for (int64_t d = tile[0].first; d < tile[0].last; ++d) {
      for (int64_t h = tile[1].first; h < tile[1].last; ++h) {
        const int64_t line = (item * depth.outputs + d) * height.outputs + h;
        char* const out = plan_.output + (line * width.outputs + tile[2].first) * pixel_bytes;
        const char* const in = totals.at(d - tile[0].first, h - tile[1].first);
        if (plan_.kernel.divide) {
          write_means(out, in, tile[2], depth.count(d) * height.count(h));
        } else {
          std::memcpy(out, in, tile[2].size() * pixel_bytes);
        }
      }
    }
  }

  void write_means(char* out, const char* sums, Range range, int64_t lines) const {
    const Axis& axis = plan_.axes[2];
    for (int64_t i = range.first, next; i < range.last; i = next) {
      const bool is_whole = i >= axis.first_whole && i < axis.end_whole;
      next = is_whole ? std::min(axis.end_whole, range.last) : i + 1;
      const int64_t done = (i - range.first) * plan_.channels;
      plan_.kernel.divide(out + done * plan_.kernel.of_input.input_bytes,
                          sums + done * total_bytes_, (next - i) * plan_.channels,
                          lines * axis.count(i));
    }
  }

  const Plan& plan_;
  const int64_t total_bytes_;
  Scratch passes_[2], spare_;
  Lookahead ahead_;
};

}  // namespace headrace::pooling
