// The quick way through Examples that list the same keys, in the same order, as an earlier one.
// Any other record is left to the general code, which alone defines what records mean.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "common/cpu.h"

// Inlined into the parser, such a loop runs out of registers.
#ifdef __GNUC__
#define HEADRACE_HOT_LOOP __attribute__((noinline))
#else
#define HEADRACE_HOT_LOOP
#endif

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
    for (const Entry& entry : entries_) {
      std::string_view* const features = found[entry.column].data();
      const size_t lost = entry.key.size() <= kShortKey
                              ? step_all<true>(entry, places, features, count)
                              : step_all<false>(entry, places, features, count);
      if (lost == count) break;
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

  // Returns how many records are lost.
  template <bool kIsShort>
  HEADRACE_HOT_LOOP static size_t step_all(const Entry& shared, Place* places,
                                           std::string_view* features, size_t count) {
    const Entry entry = shared;  // Or each store would force it to be loaded again.
    size_t lost = 0;
    for (size_t i = 0; i < count; ++i) {
      if (step<kIsShort>(entry, places[i], features[i])) continue;
      places[i] = kLost;
      ++lost;
    }
    return lost;
  }

  template <bool kIsShort>
  static bool step(const Entry& entry, Place& place, std::string_view& feature) {
    const auto [p, left] = place;
    const size_t key_size = entry.key.size(), head = key_size + 6;
    if (kIsShort && left > 16) {
      const uint64_t first = load<uint64_t>(p) ^ entry.start[0],
                     second = load<uint64_t>(p + 8) ^ entry.start[1];
      if ((first & entry.mask[0]) | (second & entry.mask[1])) return false;
    } else if (left < head || p[0] != 0x0A || uint8_t(p[1]) >= 0x80 || p[2] != 0x0A ||
               uint8_t(p[3]) != key_size || p[4 + key_size] != 0x12 ||
               std::string_view(p + 4, key_size) != entry.key) {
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
