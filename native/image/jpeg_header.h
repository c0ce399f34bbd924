// The segments of a JPEG file up to its first scan (ITU-T T.81, annex B). No Python here.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace headrace::jpeg {

enum Marker : uint8_t {
  kBaseline = 0xC0,
  kExtended = 0xC1,
  kHuffmanTables = 0xC4,
  kFirstRestart = 0xD0,
  kEndOfImage = 0xD9,
  kScan = 0xDA,
  kQuantization = 0xDB,
  kRestartInterval = 0xDD,
  kFirstApplication = 0xE0,
  kLastApplication = 0xEF,
  kComment = 0xFE,
};

struct Component {
  uint8_t id;
  int across, down;  // Its blocks of 8 x 8 samples in one unit (MCU).
  int dc_table = 0, ac_table = 0;
};

// Describes a file with one Huffman-coded scan of all of its components, as most files are.
class Header {
 public:
  static constexpr int kMostBlocksInUnit = 10;

  int height = 0, width = 0;
  int unit_height = 0, unit_width = 0;
  int restart_interval = 0;  // In units, or 0 for none.
  std::vector<Component> components;
  std::array<std::string_view, 4> dc_tables, ac_tables;
  size_t size_at = 0, scan_at = 0, data_at = 0;  // Offsets of the height, SOS and the coded data.

  // Nothing, for a file of any other kind.
  static std::optional<Header> read(std::string_view file) {
    Header header;
    for (size_t at = 2; at + 4 <= file.size() && uint8_t(file[at]) == 0xFF;) {
      const uint8_t marker = file[at + 1];
      const size_t length = number_at(file, at + 2), end = at + 2 + length;
      if (length < 2 || end > file.size()) break;
      const std::string_view body = file.substr(at + 4, length - 2);
      if (marker == kScan) {
        header.scan_at = at, header.data_at = end;
        if (header.read_scan(body)) return header;
        break;
      }
      if (marker == kBaseline || marker == kExtended) header.size_at = at + 5;
      if (!header.read_segment(marker, body)) break;
      at = end;
    }
    return std::nullopt;
  }

 private:
  static int number_at(std::string_view data, size_t at) {
    return uint8_t(data[at]) << 8 | uint8_t(data[at + 1]);
  }

  bool read_segment(uint8_t marker, std::string_view body) {
    if (marker == kBaseline || marker == kExtended) return read_frame(body);
    if (marker == kHuffmanTables) return read_tables(body);
    if (marker == kRestartInterval && body.size() == 2) {
      restart_interval = number_at(body, 0);
      return true;
    }
    return marker == kQuantization || marker == kComment ||
           (marker >= kFirstApplication && marker <= kLastApplication);
  }

  bool read_frame(std::string_view body) {
    if (!components.empty() || body.size() < 9 || body[0] != 8) return false;
    const size_t count = uint8_t(body[5]);
    if (count > 4 || body.size() != 6 + 3 * count) return false;
    height = number_at(body, 1), width = number_at(body, 3);
    int blocks = 0;
    for (size_t at = 6; at < body.size(); at += 3) {
      // A lone component is coded block by block, whatever its sampling.
      const uint8_t sampling = count == 1 ? 0x11 : body[at + 1];
      const Component component{uint8_t(body[at]), sampling >> 4, sampling & 15};
      if (component.across == 0 || component.down == 0) return false;
      components.push_back(component);
      unit_width = std::max(unit_width, 8 * component.across);
      unit_height = std::max(unit_height, 8 * component.down);
      blocks += component.across * component.down;
    }
    return blocks <= kMostBlocksInUnit;
  }

  bool read_tables(std::string_view body) {
    while (body.size() > 16) {
      const uint8_t kind = uint8_t(body[0]) >> 4, number = body[0] & 15;
      size_t size = 16;
      for (const char count : body.substr(1, 16)) size += uint8_t(count);
      if (kind > 1 || number > 3 || size >= body.size()) return false;
      (kind ? ac_tables : dc_tables)[number] = body.substr(1, size);
      body.remove_prefix(1 + size);
    }
    return body.empty();
  }

  bool read_scan(std::string_view body) {
    if (components.empty() || body.size() != 4 + 2 * components.size()) return false;
    for (size_t i = 0; i < components.size(); ++i) {
      const uint8_t id = body[1 + 2 * i], dc = uint8_t(body[2 + 2 * i]) >> 4,
                    ac = body[2 + 2 * i] & 15;
      if (id != components[i].id || dc > 3 || ac > 3) return false;
      if (dc_tables[dc].empty() || ac_tables[ac].empty()) return false;
      components[i].dc_table = dc, components[i].ac_table = ac;
    }
    return true;
  }
};

}  // namespace headrace::jpeg
