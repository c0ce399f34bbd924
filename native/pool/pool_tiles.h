// Pools an array of shape [batch, depth, height, width, channels] one axis at a time, in tiles that
// fit the cache. Tiles depend only on the shape, so the number of threads cannot change a result.
#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "pool/pool_rows.h"

namespace headrace::pooling {

constexpr int64_t kTileBytes = 48 << 10;
constexpr int64_t kMostRereads = 4;  // Beyond this overlap, sliding beats reading every window.
constexpr int64_t kShortRowBytes = 32, kFewColumns = 4;

using Tile = std::array<Range, 3>;

struct Plan {
  Kernel kernel;
  std::array<Axis, 3> axes;
  int64_t batch, channels;
  char *input, *output;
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

  // One pass keeps memory busy throughout, and two do not. It pays if rows are long and few.
  bool fuses_depth_and_height() const {
    const bool has_long_rows = axes[2].size * channels * kernel.of_input.input_bytes >= kStripBytes;
    return has_long_rows && axes[0].changes() && axes[1].changes() && axes[0].window() <= 3 &&
           axes[1].window() <= 3;
  }

  void choose_tile() {
    for (int a = 0; a < 3; ++a) {
      axes[a].derive();
      tile[a] = axes[a].outputs;
    }
    for (int a = 0; a < 3; ++a) {
      // Neighbouring tiles both work on the inputs that they share, so those must be a small part.
      const int64_t overlap = axes[a].overlap;
      const bool is_first_pass = a == 0 || (a == 1 && fuses_depth_and_height());
      const bool shares_work = overlap > (is_first_pass ? kMostRereads : 1);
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
    const Box output = part_of(plan_.output, item, tile, &Axis::outputs);
    int last = 2;  // The last axis to pool. If none changes anything, that pass just copies.
    while (last > 0 && !plan_.axes[last].changes()) --last;
    for (int a = 0, passes = 0; a <= last; ++a) {
      if (a < last && !plan_.axes[a].changes()) continue;
      const bool is_fused = a == 0 && plan_.fuses_depth_and_height();
      auto shape = box.shape;
      shape[a] = tile[a].size();
      if (is_fused) {
        shape[1] = tile[1].size();
        a = 1;  // This pass does that axis too.
      }
      const bool is_final = a == last && !plan_.kernel.divide;
      const Box totals = is_final ? output : in_scratch(shape, passes_[passes++ % 2]);
      if (is_fused)
        pool_depth_and_height(box, tile, totals, output);
      else
        pool_axis(box, a, tile[a], totals);
      box = totals;
    }
    if (plan_.kernel.divide) write_means(box, output, tile);
  }

 private:
  // A part of the input, of the totals so far, or of the output. Pitches count elements.
  struct Box {
    const Reducer* reducer;
    char* data;
    std::array<int64_t, 3> shape, pitch;
    int64_t lead_bytes = 0;

    char* at(int64_t d, int64_t h) const {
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
      return {rows.data + skipped * reducer.input_bytes, rows.pitch, rows.width, rows.lead_bytes};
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
      of_totals.fold(pass.output(i), {value, 0, pass.rows.width}, 1, true);
    }
  };

  // Part of one item, in an array with this `size` along each axis.
  Box part_of(char* array, int64_t item, const Tile& ranges, int64_t Axis::*size) const {
    Box box{&plan_.kernel.of_input, array, {}, {}, kLeadBytes};
    int64_t pitch = plan_.channels, offset = 0;
    for (int a = 2; a >= 0; --a) {
      box.shape[a] = ranges[a].size();
      box.pitch[a] = pitch;
      offset += ranges[a].first * pitch;
      pitch *= plan_.axes[a].*size;
    }
    box.data += (item * pitch + offset) * box.reducer->input_bytes;
    return box;
  }

  Box input_of(int64_t item, Tile tile) const {
    for (int a = 0; a < 3; ++a)
      tile[a] = {plan_.axes[a].start(tile[a].first), plan_.axes[a].stop(tile[a].last - 1)};
    return part_of(plan_.input, item, tile, &Axis::size);
  }

  Box in_scratch(std::array<int64_t, 3> shape, Scratch& scratch) const {
    const int64_t line = shape[2] * plan_.channels, plane = shape[1] * line;
    return {&plan_.kernel.of_totals,
            scratch.reserve(shape[0] * plane * total_bytes_),
            shape,
            {plane, line, plan_.channels}};
  }

  void pool_axis(const Box& in, int a, Range range, const Box& out) {
    const auto& shape = out.shape;
    const int64_t line = shape[2] * plan_.channels;
    const bool whole_planes = a == 0 && in.pitch[1] == line && out.pitch[1] == line;
    const int64_t width = whole_planes ? shape[1] * line : a == 2 ? plan_.channels : line;
    const int64_t depth = a == 0 ? 1 : shape[0], height = a == 1 || whole_planes ? 1 : shape[1];
    for (int64_t d = 0; d < depth; ++d) {
      for (int64_t h = 0; h < height; ++h) {
        const Rows rows{in.at(d, h), in.pitch[a], width, in.lead_bytes};
        pool_rows(
            {*in.reducer, plan_.axes[a], range, rows, out.at(d, h), out.pitch[a] * total_bytes_});
      }
    }
  }

  void pool_depth_and_height(const Box& in, const Tile& tile, const Box& out,
                             const Box& output) const {
    const Axis &depth = plan_.axes[0], &height = plan_.axes[1];
    const int64_t front = depth.start(tile[0].first), top = height.start(tile[1].first);
    for (int64_t d = tile[0].first; d < tile[0].last; ++d) {
      for (int64_t h = tile[1].first; h < tile[1].last; ++h) {
        const int64_t planes = depth.count(d), count = height.count(h);
        const auto rows = [&](int64_t plane) {
          const char* const first = in.at(depth.start(d) - front + plane, height.start(h) - top);
          return Rows{first, in.pitch[1], in.shape[2] * plan_.channels, in.lead_bytes};
        };
        char* const line = out.at(d - tile[0].first, h - tile[1].first);
        // Or the last pass would wait for this memory, and keep it busy with nothing else.
        prefetch(output.at(d - tile[0].first, h - tile[1].first),
                 output.shape[2] * plan_.channels * in.reducer->input_bytes);
        if (planes == count && count > 1) {
          in.reducer->fold_square(line, rows(0), count, in.pitch[0]);
        } else {
          for (int64_t plane = 0; plane < planes; ++plane)
            in.reducer->fold(line, rows(plane), count, plane > 0);
        }
      }
    }
  }

  void pool_rows(const Pass& pass) {
    const Axis& axis = pass.axis;
    const int64_t width = pass.rows.width, row_bytes = width * total_bytes_;
    const bool packed = pass.rows.pitch == width && pass.out_pitch == row_bytes;
    const bool rereads_little = axis.overlap <= kMostRereads;
    const Range whole{std::max(pass.range.first, axis.first_whole),
                      std::min(pass.range.last, axis.end_whole)};
    const int64_t input_bytes = width * pass.reducer.input_bytes;
    const bool is_vectors = input_bytes % kVectorBytes == 0 && input_bytes <= kStripBytes;
    const bool is_short = row_bytes <= kShortRowBytes && axis.stride <= 4;
    if (packed && rereads_little && (is_vectors || is_short) && whole.size() >= 4) {
      fold_each(pass, {pass.range.first, whole.first});
      if (is_vectors) {
        const Rows rows = pass.rows_from(axis.start(whole.first));
        pass.reducer.fold_windows(pass.output(whole.first), rows, axis.window(), axis.stride,
                                  whole.size());
      } else {
        fold_together(pass, whole);
      }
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

  void write_means(const Box& sums, const Box& output, const Tile& tile) const {
    for (int64_t d = 0; d < tile[0].size(); ++d) {
      for (int64_t h = 0; h < tile[1].size(); ++h) {
        const int64_t lines =
            plan_.axes[0].count(tile[0].first + d) * plan_.axes[1].count(tile[1].first + h);
        write_line(output.at(d, h), sums.at(d, h), tile[2], lines);
      }
    }
  }

  void write_line(char* out, const char* sums, Range range, int64_t lines) const {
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
};

}  // namespace headrace::pooling
