// The feature lists of tf.train.SequenceExample messages. No Python here.
//
//   SequenceExample { Features context = 1; FeatureLists feature_lists = 2 }
//   FeatureLists { map<string, FeatureList> = 1 }     FeatureList { repeated Feature = 1 }
//
// The context is where an Example has its features, so `Parser` reads it.
#pragma once

#include "example/example.h"

namespace headrace::example {

class ListParser {
 public:
  // Each step of a list is to its column what a record is to a column of Examples.
  std::vector<Column> columns;
  std::vector<std::vector<int64_t>> steps;  // By column and record; -1 where the list is missing.

  // The keys must differ, and outlive the parser.
  explicit ListParser(std::vector<Column> wanted)
      : columns(std::move(wanted)), steps(columns.size()) {
    for (size_t i = 0; i < columns.size(); ++i) by_key_[columns[i].key] = i;
  }

  // The records must outlive the parser. After a failure the columns are of no use.
  std::optional<Failure> parse(const std::vector<std::string_view>& records) {
    std::vector<std::optional<std::string_view>> lists;
    for (size_t record = 0; record < records.size(); ++record) {
      try {
        lists.assign(columns.size(), std::nullopt);
        for_each_entry<kSecondField>(records[record], [&](auto key, std::string_view list) {
          if (const auto at = by_key_.find(key); at != by_key_.end()) lists[at->second] = list;
        });
        for (size_t i = 0; i < columns.size(); ++i) {
          steps[i].push_back(lists[i] ? 0 : -1);
          if (const Kind found = append(lists[i].value_or(""), columns[i], steps[i].back()))
            return Failure{record, int64_t(i), found};
        }
      } catch (const wire::Malformed&) {
        return Failure{record, Failure::kNoExample, kNone};
      }
    }
    return std::nullopt;
  }

 private:
  static Kind append(std::string_view list, Column& column, int64_t& count) {
    FeatureGroup group;
    for (wire::Reader reader(list); !reader.done();) {
      size_t held = 0;
      while (held < kGroup && !reader.done()) {
        if (const uint64_t tag = reader.varint(); tag == kFirstField)
          group[held++] = reader.bytes();
        else
          reader.skip(tag);
      }
      count += held;
      if (const Kind found = column.append(group.data(), held)) return found;
    }
    return kNone;
  }

  std::unordered_map<std::string_view, size_t> by_key_;
};

}  // namespace headrace::example
