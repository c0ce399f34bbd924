// The quick way through an Example that lists the same keys, in the same order, as an earlier one.
// Any other record is left to the general code, which alone defines what records mean.
#pragma once

#include <algorithm>
#include <vector>

#include "crc32c.h"

namespace headrace::example {

class Layout {
 public:
  void clear() { entries_.clear(); }

  void add(std::string_view key, size_t column) {
    Entry entry{{}, {}, key, column};
    // The key's field, then the tag of the feature's, as far as they fit two words.
    char bytes[16] = {0x0A, char(key.size())}, mask[16] = {};
    if (key.size() < 14) bytes[2 + key.size()] = 0x12;
    std::copy_n(key.data(), std::min<size_t>(key.size(), 14), bytes + 2);
    std::fill_n(mask, std::min<size_t>(key.size() + 3, 16), char(0xFF));
    std::memcpy(entry.start, bytes, 16);
    std::memcpy(entry.mask, mask, 16);
    entries_.push_back(entry);
  }

  // Calls visit(column, feature) for each entry. False if the record differs, or has a long entry;
  // the calls so far must then be forgotten.
  template <class Visit>
  bool walk(std::string_view record, Visit visit) const {
    if (record.size() < 3 || record[0] != 0x0A) return false;
    const uint8_t low = record[1], high = record[2];
    const size_t size = low < 0x80 ? low : (low & 0x7F) | size_t(high) << 7, head = 2 + (low >> 7);
    if ((low & high & 0x80) || size != record.size() - head) return false;
    const char *p = record.data() + head, *const end = p + size;
    for (const Entry& entry : entries_) {
      const size_t left = end - p, key_size = entry.key.size();
      if (left < 2) return false;
      const size_t length = uint8_t(p[1]);
      if (p[0] != 0x0A || length >= 0x80 || length > left - 2 || length < key_size + 4) return false;
      p += 2;
      if (!has_key(p, left - 2, entry) || uint8_t(p[key_size + 3]) != length - key_size - 4) return false;
      visit(entry.column, std::string_view(p + key_size + 4, length - key_size - 4));
      p += length;
    }
    return p == end;
  }

 private:
  struct Entry {
    uint64_t start[2], mask[2];
    std::string_view key;
    size_t column;
  };

  static bool has_key(const char* p, size_t left, const Entry& entry) {
    const size_t size = entry.key.size();
    if (size < 14 && left >= 16) {
      return !(((load<uint64_t>(p) ^ entry.start[0]) & entry.mask[0]) |
               ((load<uint64_t>(p + 8) ^ entry.start[1]) & entry.mask[1]));
    }
    return p[0] == 0x0A && uint8_t(p[1]) == size && p[2 + size] == 0x12 &&
           std::string_view(p + 2, size) == entry.key;
  }

  std::vector<Entry> entries_;
};

}  // namespace headrace::example
