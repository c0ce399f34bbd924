// A table of distinct words, numbered in the order of their arrival. No Python here.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/cpu.h"

namespace headrace::text {

// A word is compared eight bytes at a time, so this many bytes after it must be readable.
constexpr size_t kSlack = 8;

class WordTable {
 public:
  static constexpr int64_t kAbsent = -1;

  int64_t size() const { return int64_t(ends_.size()) - 1; }

  std::string_view word(int64_t number) const {
    return {bytes_.data() + ends_[number], ends_[number + 1] - ends_[number]};
  }

  int64_t find(std::string_view padded) const { return slots_[slot_of(padded)].number; }

  // The number of the word, which is added if it is new.
  int64_t add(std::string_view padded) {
    Slot& slot = slots_[slot_of(padded)];
    if (slot.number != kAbsent) return slot.number;
    if (size() == INT32_MAX) throw std::length_error("there are too many distinct words");
    bytes_.insert(ends_.back(), padded);
    ends_.push_back(ends_.back() + padded.size());
    slot = {eight(padded, 0), uint32_t(padded.size()), int32_t(size() - 1)};
    if (size_t(size()) > slots_.size() / 4)
      grow();  // Sparse, since a second probe is mispredicted.
    return size() - 1;
  }

 private:
  // Most words fit `head` whole, and are found without a look at `bytes_`.
  struct Slot {
    uint64_t head = 0;
    uint32_t size = 0;
    int32_t number = kAbsent;
  };

  // Eight bytes of the word from `at` on, with zeros beyond its end.
  static uint64_t eight(std::string_view padded, size_t at) {
    static constexpr uint64_t kMasks[] = {
        0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, ~0ull >> 8, ~0ull};
    return load<uint64_t>(padded.data() + at) & kMasks[std::min<size_t>(padded.size() - at, 8)];
  }

  static uint64_t mixed(uint64_t value) {
    value *= 0x9E3779B97F4A7C15ull;
    return (value ^ value >> 32) * 0xBF58476D1CE4E5B9ull;
  }

  // The word's slot, or the empty one where it belongs.
  size_t slot_of(std::string_view padded) const {
    const uint64_t head = eight(padded, 0);
    uint64_t hash = mixed(head) + padded.size() * 0x94D049BB133111EBull;
    for (size_t at = 8; at < padded.size(); at += 8) hash = mixed(hash ^ eight(padded, at));
    for (size_t at = hash >> shift_;; at = (at + 1) & (slots_.size() - 1)) {
      const Slot& slot = slots_[at];
      if (slot.number == kAbsent) return at;
      if (slot.head == head && slot.size == uint32_t(padded.size()) &&
          (padded.size() <= 8 || word(slot.number) == padded)) {
        return at;
      }
    }
  }

  void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    --shift_;
    for (const Slot& slot : old) {
      if (slot.number != kAbsent) slots_[slot_of(word(slot.number))] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  int shift_ = 60;
  std::string bytes_ = std::string(kSlack, '\0');
  std::vector<size_t> ends_{0};
};

}  // namespace headrace::text
