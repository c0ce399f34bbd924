// Cuts a smaller JPEG file out of a larger one, without loss and without decoding it: the bits of
// the wanted blocks are copied. The codec then has only the part to decode. No Python here.
//
// The whole scan is walked. On anything out of the ordinary nothing is cut, so that the codec sees
// the whole file and remains the only judge of damage.
#pragma once

#include <memory>

#include "common/cpu.h"
#include "image/jpeg_header.h"
#include "image/jpeg_huffman.h"

namespace headrace::jpeg {

// In pixels or in units. The ends are not included.
struct Box {
  int top, left, bottom, right;
};

struct Cut {
  std::string file;
  Box box;  // The pixels that it holds.
};

// A scan's bits without the zero that follows each 0xFF byte, and without restart markers.
struct Scan {
  // A unit is walked without looking for the end, so there is room for one more.
  static constexpr size_t kSlackBytes =
      Header::kMostBlocksInUnit * (AcSkipper::kMostBits / 8 + 8) + 8;

  std::string data;
  std::vector<size_t> interval_ends;

  static std::optional<Scan> read(std::string_view coded) {
    Scan scan;
    scan.data.reserve(coded.size() + kSlackBytes);
    for (size_t at; (at = coded.find('\xFF')) != coded.npos && at + 1 < coded.size();) {
      const uint8_t marker = coded[at + 1];
      scan.data.append(coded.data(), at + (marker == 0));
      coded.remove_prefix(at + 2);
      if (marker == 0) continue;
      const bool is_restart = marker == kFirstRestart + scan.interval_ends.size() % 8;
      scan.interval_ends.push_back(scan.data.size());
      if (is_restart) continue;
      if (marker != kEndOfImage) break;
      scan.data.append(kSlackBytes, 0);
      return scan;
    }
    return std::nullopt;
  }
};

class BitWriter {
 public:
  static constexpr int kMostBits = 56;

  void write(uint64_t bits, int count) {
    reserve(0);
    pending_ = pending_ << count | bits;
    count_ += count;
    store(&data_[size_], pending_ << 1 << (63 - count_));
    size_ += count_ / 8;
    count_ %= 8;
  }

  void copy(const char* data, uint64_t at, uint64_t end) {
    const auto copy_few = [&](uint64_t count) {
      write(Bits(data, at).peek() >> 1 >> (63 - count), int(count));
      at += count;
    };
    copy_few(std::min<uint64_t>(end - at, 8 - count_));
    // Now that a byte is complete, whole words need no merging.
    reserve((end - at) / 8);
    char* out = &data_[size_];
    for (; end - at > kMostBits; at += kMostBits, out += kMostBits / 8)
      store(out, Bits(data, at).peek());
    size_ = out - data_.data();
    copy_few(end - at);
  }

  // Fills the last byte with ones, and puts a zero after each 0xFF.
  void finish(std::string& file) {
    write(0x7F, 7);
    file.reserve(file.size() + size_ + size_ / 32);
    std::string_view rest(data_.data(), size_);
    for (size_t at; (at = rest.find('\xFF')) != rest.npos; rest.remove_prefix(at + 1)) {
      file.append(rest.data(), at + 1) += '\0';
    }
    file += rest;
  }

 private:
  static void store(char* out, uint64_t bits) {
    bits = big_endian(bits);
    std::memcpy(out, &bits, sizeof bits);
  }

  void reserve(size_t bytes) {
    if (size_ + bytes + sizeof pending_ > data_.size()) data_.resize(size_ + bytes + 4096);
  }

  std::string data_;
  size_t size_ = 0;
  uint64_t pending_ = 0;
  int count_ = 0;
};

class Cutter {
 public:
  Cutter(const Header& header, const Scan& scan)
      : header_(header), scan_(scan), bits_{scan.data.data(), 0} {}

  bool read_tables() {
    for (size_t i = 0; i < header_.components.size(); ++i) {
      const Component& component = header_.components[i];
      auto& dc = dc_[component.dc_table];
      auto& ac = ac_[component.ac_table];
      if (!dc && !(dc = DcCoder::read(header_.dc_tables[component.dc_table]))) return false;
      if (!ac) {
        const auto huffman = Huffman::read(header_.ac_tables[component.ac_table]);
        if (!huffman) return false;
        ac.emplace(*huffman);
      }
      blocks_.insert(blocks_.end(), component.across * component.down, {&*dc, &*ac, i});
    }
    return true;
  }

  // Walks `all` units, and keeps the `wanted` ones.
  bool walk(Box all, Box wanted) {
    for (int row = 0; row < all.bottom; ++row) {
      const bool is_wanted = row >= wanted.top && row < wanted.bottom;
      const bool is_sound = is_wanted ? pass(wanted.left, false) &&
                                            pass(wanted.right - wanted.left, true) &&
                                            pass(all.right - wanted.right, false)
                                      : pass(all.right, false);
      if (!is_sound) return false;
    }
    return end_interval() && interval_ == scan_.interval_ends.size();
  }

  std::string write(std::string_view original, int height, int width) {
    std::string file(original.substr(0, header_.scan_at));
    file.replace(header_.size_at, 4, two_bytes(height) + two_bytes(width));
    for (size_t number = 0; number < dc_.size(); ++number) {
      if (dc_[number])
        file += segment(kHuffmanTables, char(number) + dc_[number]->complete_table());
    }
    file += segment(kRestartInterval, two_bytes(0));
    file += original.substr(header_.scan_at, header_.data_at - header_.scan_at);
    kept_.finish(file);
    file += {'\xFF', char(kEndOfImage)};
    return file;
  }

 private:
  struct Block {
    const DcCoder* dc;
    const AcSkipper* ac;
    size_t component;
  };

  static std::string two_bytes(size_t number) { return {char(number >> 8), char(number)}; }

  static std::string segment(Marker marker, const std::string& body) {
    return std::string{'\xFF', char(marker)} + two_bytes(body.size() + 2) + body;
  }

  bool pass(int units, bool keep) {
    while (units > 0) {
      int run = units;
      if (const int interval = header_.restart_interval) {
        if (units_in_interval_ == interval && !end_interval()) return false;
        run = std::min(run, interval - units_in_interval_);
        units_in_interval_ += run;
      }
      if (interval_ == scan_.interval_ends.size() || !(keep ? copy(run) : skip(run))) return false;
      units -= run;
    }
    return true;
  }

  bool end_interval() {
    bits_.pass((8 - bits_.at() % 8) % 8);
    means_ = {};
    units_in_interval_ = 0;
    return bits_.at() == 8 * scan_.interval_ends[interval_++];
  }

  bool is_inside(const Bits& bits) const { return bits.at() <= 8 * scan_.interval_ends[interval_]; }

  bool skip(int units) {
    return with_best_instructions([&] {
      Bits bits = bits_;  // A copy can stay in registers.
      for (int unit = 0; unit < units; ++unit) {
        for (const Block& block : blocks_) {
          if (!block.dc->decode(bits, means_[block.component]) || !block.ac->skip(bits))
            return false;
        }
        if (!is_inside(bits)) return false;
      }
      bits_ = bits;
      return true;
    });
  }

  // The first unit follows another one than before, so its differences are coded anew.
  bool copy(int units) {
    for (const Block& block : blocks_) {
      int64_t &mean = means_[block.component], &previous = kept_means_[block.component];
      if (!block.dc->decode(bits_, mean)) return false;
      const auto [difference, length] = block.dc->encode(mean - previous);
      const uint64_t start = bits_.at();
      if (length == 0 || !block.ac->skip(bits_)) return false;
      kept_.write(difference, length);
      kept_.copy(scan_.data.data(), start, bits_.at());
      previous = mean;
    }
    const uint64_t start = bits_.at();
    if (!is_inside(bits_) || !skip(units - 1)) return false;
    kept_.copy(scan_.data.data(), start, bits_.at());
    kept_means_ = means_;
    return true;
  }

  const Header& header_;
  const Scan& scan_;
  std::array<std::optional<DcCoder>, 4> dc_;
  std::array<std::optional<AcSkipper>, 4> ac_;
  std::vector<Block> blocks_;  // Of one unit.
  Bits bits_;
  size_t interval_ = 0;
  int units_in_interval_ = 0;
  std::array<int64_t, 4> means_{}, kept_means_{};
  BitWriter kept_;
};

// A file that holds `pixels` and starts at a whole unit, if it has at most `largest_share` of them.
inline std::optional<Cut> cut(std::string_view file, Box pixels, double largest_share) {
  const auto header = Header::read(file);
  if (!header) return std::nullopt;
  pixels = {std::max(pixels.top, 0), std::max(pixels.left, 0),
            std::min(pixels.bottom, header->height), std::min(pixels.right, header->width)};
  if (pixels.top >= pixels.bottom || pixels.left >= pixels.right) return std::nullopt;
  const int down = header->unit_height, across = header->unit_width;
  const auto units_of = [&](Box box) {
    return Box{box.top / down, box.left / across, (box.bottom + down - 1) / down,
               (box.right + across - 1) / across};
  };
  const Box all = units_of({0, 0, header->height, header->width}), wanted = units_of(pixels);
  const int rows = wanted.bottom - wanted.top, columns = wanted.right - wanted.left;
  if (rows * columns > largest_share * all.bottom * all.right) return std::nullopt;

  const auto scan = Scan::read(file.substr(header->data_at));
  if (!scan) return std::nullopt;
  const auto cutter = std::make_unique<Cutter>(*header, *scan);  // Too large for a small stack.
  if (!cutter->read_tables() || !cutter->walk(all, wanted)) return std::nullopt;
  const Box box{wanted.top * down, wanted.left * across, pixels.bottom, pixels.right};
  return Cut{cutter->write(file, box.bottom - box.top, box.right - box.left), box};
}

}  // namespace headrace::jpeg
