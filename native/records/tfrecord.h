// TFRecord framing: a length (8 bytes), its checksum (4), the data, and its checksum (4).
// No Python here.
#pragma once

#include <vector>

#include "records/crc32c.h"

namespace headrace::tfrecord {

constexpr size_t kHeaderBytes = 12, kFooterBytes = 4;
constexpr uint64_t kMaxRecordBytes = uint64_t{1} << 30;

inline uint32_t masked(uint32_t crc) { return (crc >> 15 | crc << 17) + 0xA282EAD8u; }

inline uint32_t checksum(std::string_view data) { return masked(crc32c(data)); }

struct Records {
  std::vector<int64_t> starts, stops;  // Of the data.
  uint64_t end = 0;                    // Just after the last of them.
  const char* damage = "";             // What is wrong with the record at `end`, if anything.
};

// Checks only the lengths. With `may_be_cut`, the last record may end beyond `text`.
inline Records follow_lengths(std::string_view text, size_t max_records, bool may_be_cut) {
  Records found;
  while (found.starts.size() < max_records && found.end + kHeaderBytes <= text.size()) {
    const char* header = text.data() + found.end;
    const uint64_t length = load<uint64_t>(header), start = found.end + kHeaderBytes;
    if (load<uint32_t>(header + 8) != checksum({header, 8})) return found.damage = "length", found;
    if (length > kMaxRecordBytes) return found.damage = "size", found;
    if (!may_be_cut && start + length + kFooterBytes > text.size()) break;
    found.starts.push_back(start);
    found.stops.push_back(start + length);
    found.end = start + length + kFooterBytes;
  }
  return found;
}

// How many records come before the first whose data does not match its checksum.
inline size_t count_sound(std::string_view text, const Records& found) {
  const size_t count = found.starts.size();
  for (size_t first = 0; first < count; first += kCrcsAtOnce) {
    const size_t group = std::min(kCrcsAtOnce, count - first);
    std::string_view data[kCrcsAtOnce];
    for (size_t i = 0; i < group; ++i) {
      data[i] =
          text.substr(found.starts[first + i], found.stops[first + i] - found.starts[first + i]);
    }
    uint32_t crcs[kCrcsAtOnce];
    crc32c_of_each(data, crcs);
    for (size_t i = 0; i < group; ++i) {
      if (load<uint32_t>(data[i].data() + data[i].size()) != masked(crcs[i])) return first + i;
    }
  }
  return count;
}

// The whole, sound records at the start of `text`. With `headers_only` their data is neither
// checked nor needed, so the last may end beyond `text`.
inline Records find(std::string_view text, size_t max_records, bool headers_only) {
  Records found = follow_lengths(text, max_records, headers_only);
  if (headers_only) return found;
  if (const size_t sound = count_sound(text, found); sound < found.starts.size()) {
    found.end = found.starts[sound] - kHeaderBytes;
    found.damage = "data";
    found.starts.resize(sound);
    found.stops.resize(sound);
  }
  return found;
}

}  // namespace headrace::tfrecord
