// Parsing tf.train.Example messages into columns. No Python here.
//
//   Example { Features features = 1 }     Features { map<string, Feature> feature = 1 }
//   Feature { oneof { BytesList = 1, FloatList = 2, Int64List = 3 } }, each { repeated value = 1 }
#pragma once

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "crc32c.h"
#include "example_layout.h"
#include "wire.h"

namespace headrace::example {

enum Kind { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };
constexpr uint64_t kFirstField = wire::tag_of(1, wire::kBytes);
constexpr uint64_t kSecondField = wire::tag_of(2, wire::kBytes);

// Calls visit(key, feature) for each entry, in the order stored.
template <class Visit>
void for_each_feature(std::string_view record, Visit visit) {
  for (wire::Reader example(record); !example.done();) {
    if (const uint64_t tag = example.varint(); tag != kFirstField) {
      example.skip(tag);
      continue;
    }
    for (wire::Reader features(example.bytes()); !features.done();) {
      if (const uint64_t tag = features.varint(); tag != kFirstField) {
        features.skip(tag);
        continue;
      }
      std::string_view key, feature;
      for (wire::Reader entry(features.bytes()); !entry.done();) {
        const uint64_t tag = entry.varint();
        if (tag == kFirstField) key = entry.bytes();
        else if (tag != kSecondField) entry.skip(tag);
        else if (feature.empty()) feature = entry.bytes();
        else throw wire::Malformed{};  // No encoder writes two, and keeping one would lose values.
      }
      visit(key, feature);
    }
  }
}

// Calls visit(kind, list) for each list in a feature. Lists of one kind add up; another replaces them.
template <class Visit>
void for_each_list(std::string_view feature, Visit visit) {
  for (wire::Reader reader(feature); !reader.done();) {
    const uint64_t tag = reader.varint();
    const bool is_list = (tag & 7) == wire::kBytes && (tag >> 3) - 1 < 3;
    if (is_list) visit(Kind(tag >> 3), reader.bytes()); else reader.skip(tag);
  }
}

inline Kind kind_of(std::string_view feature) {
  Kind last = kNone;
  for_each_list(feature, [&](Kind kind, std::string_view) { last = kind; });
  return last;
}

// One feature's values in all records.
struct Column {
  std::string_view key;
  Kind kind;
  std::vector<std::string_view> strings;
  std::vector<float> floats;
  std::vector<int64_t> integers;

  Column(std::string_view key, Kind kind) : key(key), kind(kind) {}

  // Returns the kind that the feature has. Its values are kept only if that is this column's.
  Kind append(std::string_view feature) {
    if (append_single(feature)) return ++singles_, kind;
    return append_any(feature);
  }

  bool has_only_singles() const { return lengths_.empty(); }

  // For each record; -1 where the feature is missing.
  const std::vector<int64_t>& lengths() const {
    lengths_.insert(lengths_.end(), std::exchange(singles_, 0), 1);
    return lengths_;
  }

 private:
  mutable std::vector<int64_t> lengths_;
  mutable size_t singles_ = 0;  // Records after those of `lengths_`, with one number each.

  Kind append_any(std::string_view feature) {
    lengths();
    const size_t before = size();
    Kind last = kNone;
    for_each_list(feature, [&](Kind found, std::string_view list) {
      last = found;
      if (found == kind) append_list(list); else truncate(before);
    });
    lengths_.push_back(last == kind ? int64_t(size() - before) : -1);
    return last;
  }

  size_t size() const {
    return kind == kInt64 ? integers.size() : kind == kFloat ? floats.size() : strings.size();
  }

  void truncate(size_t size) {
    if (kind == kInt64) integers.resize(size);
    if (kind == kFloat) floats.resize(size);
    if (kind == kBytes) strings.resize(size);
  }

  // The usual case, one packed number, is known from its first four bytes.
  bool append_single(std::string_view feature) {
    const uint32_t size = uint32_t(feature.size());
    if (kind == kBytes || feature.size() < 5 || feature.size() > 14) return false;
    const uint32_t head = wire::tag_of(kind, wire::kBytes) | (size - 2) << 8 | kFirstField << 16 | (size - 4) << 24;
    if (load<uint32_t>(feature.data()) != head) return false;
    if (kind == kFloat) return size == 8 && (floats.push_back(load<float>(feature.data() + 4)), true);
    if (size > 11) return false;
    // Up to seven bytes of a varint, without a branch for each: their count varies at random.
    const int bytes = size - 4;
    uint64_t word = load<uint32_t>(feature.data() + size - 4);
    if (bytes <= 4) {
      word >>= 32 - 8 * bytes;
    } else {
      word = word << (8 * bytes - 32) | load<uint32_t>(feature.data() + 4);
    }
    if ((word & 0x8080808080808080ull) != 0x8080808080808080ull >> 8 >> (64 - 8 * bytes)) return false;
    word = (word & 0x007F007F007F007Full) | (word & 0x7F007F007F007F00ull) >> 1;
    word = (word & 0x00003FFF00003FFFull) | (word & 0x3FFF00003FFF0000ull) >> 2;
    integers.push_back(int64_t((word & 0x0FFFFFFFull) | (word & 0x0FFFFFFF00000000ull) >> 4));
    return true;
  }

  void append_list(std::string_view list) {
    for (wire::Reader reader(list); !reader.done();) {
      const uint64_t tag = reader.varint();
      if (tag == kFirstField) append_packed(reader.bytes());
      else if (kind == kInt64 && tag == wire::tag_of(1, wire::kVarint)) integers.push_back(reader.varint());
      else if (kind == kFloat && tag == wire::tag_of(1, wire::kFixed32)) append_packed(reader.take(4));
      else reader.skip(tag);
    }
  }

  void append_packed(std::string_view bytes) {
    if (kind == kBytes) {
      strings.push_back(bytes);
    } else if (kind == kInt64) {
      for (wire::Reader values(bytes); !values.done();) integers.push_back(values.varint());
    } else if (bytes.size() % 4) {
      throw wire::Malformed{};
    } else if (!bytes.empty()) {
      floats.resize(floats.size() + bytes.size() / 4);
      std::memcpy(&floats[floats.size() - bytes.size() / 4], bytes.data(), bytes.size());
    }
  }
};

struct WrongKind {
  size_t column;
  Kind found;
};

class Parser {
 public:
  std::vector<Column> columns;

  // The keys must differ, and outlive the parser.
  Parser(std::vector<Column> wanted, size_t records) : columns(std::move(wanted)), found_(columns.size() + 1) {
    for (size_t i = 0; i < columns.size(); ++i) {
      by_key_[columns[i].key] = i;
      if (columns[i].kind == kInt64) columns[i].integers.reserve(records);
      if (columns[i].kind == kFloat) columns[i].floats.reserve(records);
    }
  }

  // Throws wire::Malformed or WrongKind. `record` must outlive the parser.
  void add(std::string_view record) {
    std::fill(found_.begin(), found_.end(), std::string_view{});
    // So the last of a key counts. Unwanted features go to a spare place at the end.
    const auto note = [this](size_t column, std::string_view feature) { found_[column] = feature; };
    if (!layout_.walk(record, note)) {
      std::fill(found_.begin(), found_.end(), std::string_view{});
      layout_.clear();
      size_t place = 0;
      // Learning costs time too, so it grows rare if the records keep differing.
      const bool learns = ++misses_ < 8 || misses_ % 32 == 0;
      for_each_feature(record, [&](std::string_view key, std::string_view feature) {
        const size_t column = look_up(key, place++);
        if (learns && place <= kMostRemembered) layout_.add(key, column);
        note(column, feature);
      });
    }
    for (size_t i = 0; i < columns.size(); ++i) {
      const Kind kind = columns[i].append(found_[i]);
      if (kind != columns[i].kind && kind != kNone) throw WrongKind{i, kind};
    }
  }

 private:
  static constexpr size_t kMostRemembered = 4096;

  struct QuickHash {
    size_t operator()(std::string_view key) const {
      size_t hash = key.size();
      for (char c : key) hash = hash * 33 + uint8_t(c);
      return hash;
    }
  };

  // Records mostly list their keys in the same order as the one before.
  size_t look_up(std::string_view key, size_t place) {
    if (place < previous_.size() && previous_[place].first == key) return previous_[place].second;
    const auto entry = by_key_.find(key);
    const size_t column = entry == by_key_.end() ? columns.size() : entry->second;
    if (place < previous_.size()) previous_[place] = {key, column};
    else if (place < kMostRemembered) previous_.emplace_back(key, column);
    return column;
  }

  Layout layout_;
  size_t misses_ = 0;
  std::vector<std::string_view> found_;
  std::unordered_map<std::string_view, size_t, QuickHash> by_key_;
  std::vector<std::pair<std::string_view, size_t>> previous_;
};

}  // namespace headrace::example
