// TFRecord framing: a length (8 bytes), its checksum (4), the data, and its checksum (4).
// No Python here.
#pragma once

#include <vector>

#include "records/crc32c.h"

namespace headrace::tfrecord {

constexpr size_t kHeaderBytes = 12, kFooterBytes = 4;
constexpr uint64_t kMaxRecordBytes = uint64_t{1} << 30;

inline uint32_t checksum(std::string_view data) {
  const uint32_t crc = crc32c(data);
  return (crc >> 15 | crc << 17) + 0xA282EAD8u;
}

struct Records {
  std::vector<int64_t> starts, stops;  // Of the data.
  uint64_t end = 0;                    // Just after the last of them.
  const char* damage = "";             // What is wrong with the record at `end`, if anything.
};

// The whole, sound records at the start of `text`. With `headers_only` their data is neither
// checked nor needed, so the last may end beyond `text`.
inline Records find(std::string_view text, size_t max_records, bool headers_only) {
  Records found;
  while (found.starts.size() < max_records && found.end + kHeaderBytes <= text.size()) {
    const char* header = text.data() + found.end;
    const uint64_t length = load<uint64_t>(header), start = found.end + kHeaderBytes;
    if (load<uint32_t>(header + 8) != checksum({header, 8})) return found.damage = "length", found;
    if (length > kMaxRecordBytes) return found.damage = "size", found;
    if (!headers_only) {
      if (start + length + kFooterBytes > text.size()) break;
      const std::string_view data = text.substr(start, length);
      if (load<uint32_t>(data.data() + length) != checksum(data))
        return found.damage = "data", found;
    }
    found.starts.push_back(start);
    found.stops.push_back(start + length);
    found.end = start + length + kFooterBytes;
  }
  return found;
}

}  // namespace headrace::tfrecord
