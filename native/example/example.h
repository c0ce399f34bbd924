// Parsing tf.train.Example messages into columns. No Python here.
//
//   Example { Features features = 1 }     Features { map<string, Feature> feature = 1 }
//   Feature { oneof { BytesList = 1, FloatList = 2, Int64List = 3 } }, each { repeated value = 1 }
#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "common/cpu.h"
#include "example/example_layout.h"
#include "example/wire.h"

namespace headrace::example {

enum Kind { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };
constexpr uint64_t kFirstField = wire::tag_of(1, wire::kBytes);
constexpr uint64_t kSecondField = wire::tag_of(2, wire::kBytes);

// Calls visit(key, value) for each entry of the map under one tag, in the order stored.
template <uint64_t kMapTag, class Visit>
void for_each_entry(std::string_view record, Visit visit) {
  for (wire::Reader example(record); !example.done();) {
    if (const uint64_t tag = example.varint(); tag != kMapTag) {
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
        if (tag == kFirstField)
          key = entry.bytes();
        else if (tag != kSecondField)
          entry.skip(tag);
        else if (feature.empty())
          feature = entry.bytes();
        else
          throw wire::Malformed{};  // No encoder writes two, and keeping one would lose values.
      }
      visit(key, feature);
    }
  }
}

template <class Visit>
void for_each_feature(std::string_view record, Visit visit) {
  for_each_entry<kFirstField>(record, visit);
}

// Calls visit(kind, list) for each list in a feature. Lists of one kind add up; another replaces
// them.
template <class Visit>
void for_each_list(std::string_view feature, Visit visit) {
  for (wire::Reader reader(feature); !reader.done();) {
    const uint64_t tag = reader.varint();
    const bool is_list = (tag & 7) == wire::kBytes && (tag >> 3) - 1 < 3;
    if (is_list)
      visit(Kind(tag >> 3), reader.bytes());
    else
      reader.skip(tag);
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

  // Returns kNone, or the kind of the first feature that has another than this column's.
  Kind append(const std::string_view* features, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      if (kind == kInt64) i += append_singles(features + i, count - i, integers);
      if (kind == kFloat) i += append_singles(features + i, count - i, floats);
      if (i == count) break;
      if (const Kind found = append_any(features[i]); found != kind && found != kNone) return found;
    }
    return kNone;
  }

  bool has_only_singles() const { return lengths_.empty(); }

  // For each record; -1 where the feature is missing.
  std::vector<int64_t> lengths() const {
    std::vector<int64_t> all = lengths_;
    all.insert(all.end(), singles_, 1);
    return all;
  }

 private:
  std::vector<int64_t> lengths_;
  size_t singles_ = 0;  // Records after those of `lengths_`, with one number each.

  Kind append_any(std::string_view feature) {
    lengths_.insert(lengths_.end(), std::exchange(singles_, 0), 1);
    const size_t before = size();
    Kind last = kNone;
    for_each_list(feature, [&](Kind found, std::string_view list) {
      last = found;
      if (found == kind)
        append_list(list);
      else
        truncate(before);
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

  // Appends features for as long as they are the usual case, one packed number. Returns how many.
  template <class T>
  size_t append_singles(const std::string_view* features, size_t count, std::vector<T>& values) {
    T singles[kGroup];
    const size_t done = read_singles(features, count, singles);
    values.insert(values.end(), singles, singles + done);
    singles_ += done;
    return done;
  }

  template <class T>
  HEADRACE_HOT_LOOP static size_t read_singles(const std::string_view* features, size_t count,
                                               T* values) {
    size_t done = 0;
    while (done < count && read_single(features[done], values[done])) ++done;
    return done;
  }

  static bool is_one_list(std::string_view feature, Kind kind) {
    const uint32_t size = uint32_t(feature.size()),
                   tag = uint32_t(wire::tag_of(kind, wire::kBytes));
    return load<uint32_t>(feature.data()) ==
           (tag | (size - 2) << 8 | kFirstField << 16 | (size - 4) << 24);
  }

  static bool read_single(std::string_view feature, float& value) {
    return feature.size() == 8 && is_one_list(feature, kFloat) &&
           (value = load<float>(feature.data() + 4), true);
  }

  // Up to seven bytes of a varint, without a branch for each: their count varies at random.
  static bool read_single(std::string_view feature, int64_t& value) {
    const size_t bytes = feature.size() - 4;
    if (bytes - 1 >= 7 || !is_one_list(feature, kInt64)) return false;
    const uint32_t last = load<uint32_t>(feature.data() + bytes);
    if (bytes <= 4) {
      // The varint ends at the top of `last`, so its masks and its place depend only on its size.
      static constexpr uint32_t kOwn[] = {0, 0xFF000000, 0xFFFF0000, 0xFFFFFF00, 0xFFFFFFFF};
      uint32_t bits = last & kOwn[bytes];
      if ((bits & 0x80808080) != (kOwn[bytes] & 0x00808080)) return false;
      bits = (bits & 0x007F007F) | (bits & 0x7F007F00) >> 1;
      value = ((bits & 0x3FFF) | bits >> 16 << 14) >> (28 - 7 * bytes);
      return true;
    }
    uint64_t word = uint64_t(last) << (8 * bytes - 32) | load<uint32_t>(feature.data() + 4);
    if ((word & 0x8080808080808080ull) != 0x8080808080808080ull >> 8 >> (64 - 8 * bytes))
      return false;
    word = (word & 0x007F007F007F007Full) | (word & 0x7F007F007F007F00ull) >> 1;
    word = (word & 0x00003FFF00003FFFull) | (word & 0x3FFF00003FFF0000ull) >> 2;
    value = int64_t((word & 0x0FFFFFFFull) | (word & 0x0FFFFFFF00000000ull) >> 4);
    return true;
  }

  void append_list(std::string_view list) {
    for (wire::Reader reader(list); !reader.done();) {
      const uint64_t tag = reader.varint();
      if (tag == kFirstField)
        append_packed(reader.bytes());
      else if (kind == kInt64 && tag == wire::tag_of(1, wire::kVarint))
        integers.push_back(reader.varint());
      else if (kind == kFloat && tag == wire::tag_of(1, wire::kFixed32))
        append_packed(reader.take(4));
      else
        reader.skip(tag);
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

// What is wrong with a record: it is no Example, or has another kind of list in a column.
struct Failure {
  static constexpr int64_t kNoExample = -1;
  size_t record;
  int64_t column;
  Kind found;
};

class Parser {
 public:
  std::vector<Column> columns;

  // The keys must differ, and outlive the parser.
  explicit Parser(std::vector<Column> wanted)
      : columns(std::move(wanted)), found_(columns.size() + 1) {
    for (size_t i = 0; i < columns.size(); ++i) by_key_[columns[i].key] = i;
  }

  // The records must outlive the parser. After a failure the columns are of no use.
  std::optional<Failure> parse(const std::vector<std::string_view>& records) {
    for (Column& column : columns) {
      if (column.kind == kInt64) column.integers.reserve(records.size());
      if (column.kind == kFloat) column.floats.reserve(records.size());
    }
    // The first record goes alone, to give the layout.
    for (size_t first = 0, end = 1; first < records.size(); first = end, end += kGroup) {
      end = std::min(end, records.size());
      if (!add(records, first, end).has_value()) continue;
      // A group is read by column, so its failure may not be that of its first bad record.
      for (size_t record = first; record < end; ++record) {
        if (const auto failure = add(records, record, record + 1)) return failure;
      }
    }
    return std::nullopt;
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

  // Returns a failure, if any, which names the group's first record.
  std::optional<Failure> add(const std::vector<std::string_view>& records, size_t first,
                             size_t end) {
    const size_t count = end - first;
    if (has_leftovers_) std::fill(found_.begin(), found_.end(), FeatureGroup{});
    const uint32_t differing = layout_.walk(&records[first], count, found_.data());
    has_leftovers_ = differing != 0;
    try {
      for (size_t i = 0; i < count; ++i) {
        if (differing >> i & 1) walk_any(records[first + i], i);
      }
      for (size_t i = 0; i < columns.size(); ++i) {
        // After a shuffle, records lie all over a large buffer.
        for (size_t next = end + i; next < std::min(end + kGroup, records.size());
             next += columns.size()) {
          prefetch(records[next].data(), records[next].size());
        }
        if (const Kind found = columns[i].append(found_[i].data(), count))
          return Failure{first, int64_t(i), found};
      }
    } catch (const wire::Malformed&) {
      return Failure{first, Failure::kNoExample, kNone};
    }
    return std::nullopt;
  }

  // The last of a key counts. Unwanted features go to a spare column at the end.
  void walk_any(std::string_view record, size_t place_in_group) {
    for (FeatureGroup& features : found_) features[place_in_group] = {};
    // Learning costs time too, so it grows rare if the records keep differing.
    const bool learns = ++misses_ < 8 || misses_ % 32 == 0;
    if (learns) layout_.clear();
    size_t place = 0;
    for_each_feature(record, [&](std::string_view key, std::string_view feature) {
      const size_t column = look_up(key, place++);
      if (learns && place <= kMostRemembered) layout_.add(key, column);
      found_[column][place_in_group] = feature;
    });
  }

  // Records mostly list their keys in the same order as the one before.
  size_t look_up(std::string_view key, size_t place) {
    if (place < previous_.size() && previous_[place].first == key) return previous_[place].second;
    const auto entry = by_key_.find(key);
    const size_t column = entry == by_key_.end() ? columns.size() : entry->second;
    if (place < previous_.size())
      previous_[place] = {key, column};
    else if (place < kMostRemembered)
      previous_.emplace_back(key, column);
    return column;
  }

  Layout layout_;
  size_t misses_ = 0;
  std::vector<FeatureGroup> found_;
  bool has_leftovers_ = false;  // In columns that the layout may not write.
  std::unordered_map<std::string_view, size_t, QuickHash> by_key_;
  std::vector<std::pair<std::string_view, size_t>> previous_;
};

}  // namespace headrace::example
