// The quick way through Examples that list the same keys, in the same order, as an earlier one.
// Any other record is left to the general code, which alone defines what records mean.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "common/cpu.h"

namespace headrace::example {

// Records are walked side by side, a key at a time. Within one record each step must wait for a
// length, and steps in different records need not wait for each other.
constexpr size_t kGroup = 32;

using FeatureGroup =
    std::array<std::string_view, kGroup>;  // Of one key, in each record of a group.

class Layout {
 public:
  void clear() { entries_.clear(); }

  void add(std::string_view key, size_t column) {
    Entry entry{{}, {}, key, column};
    // An entry's tag, a gap for its length, the key's field and the feature's tag.
    char bytes[16] = {0x0A, 0, 0x0A, char(key.size())}, mask[16] = {};
    if (key.size() <= kShortKey) {
      *std::copy(key.begin(), key.end(), bytes + 4) = 0x12;
      std::fill_n(mask, key.size() + 5, char(0xFF));
      mask[1] = char(0x80);
    }
    std::memcpy(entry.start, bytes, 16);
    std::memcpy(entry.mask, mask, 16);
    entries_.push_back(entry);
  }

  // Notes each record's features in `found`, by column. Returns a bit for each record that differs
  // or has a long entry; what was noted of those must be forgotten.
  uint32_t walk(const std::string_view* records, size_t count, FeatureGroup* found) const {
    Place places[kGroup];
    for (size_t i = 0; i < count; ++i) places[i] = start_of(records[i]);
    for (const Entry entry : entries_) {
      FeatureGroup& features = found[entry.column];
      bool any_left = false;
      for (size_t i = 0; i < count; ++i) {
        if (step(entry, places[i], features[i]))
          any_left = true;
        else
          places[i] = kLost;
      }
      if (!any_left) break;
    }
    uint32_t differing = 0;
    for (size_t i = 0; i < count; ++i) differing |= uint32_t(!places[i].at || places[i].left) << i;
    return differing;
  }

 private:
  static constexpr size_t kShortKey = 11;

  struct Entry {
    uint64_t start[2], mask[2];
    std::string_view key;
    size_t column;
  };

  struct Place {
    const char* at;
    size_t left;
  };
  static constexpr Place kLost{nullptr, 0};

  static Place start_of(std::string_view record) {
    if (record.size() < 3 || record[0] != 0x0A) return kLost;
    const uint8_t low = record[1], high = record[2];
    const size_t size = low < 0x80 ? low : (low & 0x7F) | size_t(high) << 7, head = 2 + (low >> 7);
    if ((low & high & 0x80) || size != record.size() - head) return kLost;
    return {record.data() + head, size};
  }

  static bool step(const Entry& entry, Place& place, std::string_view& feature) {
    const auto [p, left] = place;
    const size_t key_size = entry.key.size(), head = key_size + 6;
    if (left < head) return false;
    if (key_size <= kShortKey && left >= 16) {
      const uint64_t first = load<uint64_t>(p) ^ entry.start[0],
                     second = load<uint64_t>(p + 8) ^ entry.start[1];
      if ((first & entry.mask[0]) | (second & entry.mask[1])) return false;
    } else if (p[0] != 0x0A || uint8_t(p[1]) >= 0x80 || p[2] != 0x0A || uint8_t(p[3]) != key_size ||
               p[4 + key_size] != 0x12 || std::string_view(p + 4, key_size) != entry.key) {
      return false;
    }
    const size_t whole = uint8_t(p[1]) + 2, size = uint8_t(p[head - 1]);
    if (whole > left || whole != head + size) return false;
    feature = {p + head, size};
    place = {p + whole, left - whole};
    return true;
  }

  std::vector<Entry> entries_;
};

}  // namespace headrace::example
