// The parsers of Examples and SequenceExamples, against a reading that has none of their shortcuts,
// and that of tensors.
#include "example/example.h"

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "check.h"
#include "example/sequence_example.h"
#include "example/tensor.h"
#include "records/crc32c.h"

using namespace headrace;
using namespace headrace::example;

namespace {

using Features = std::map<std::string_view, std::string_view>;

std::optional<Features> features_of(std::string_view record) {
  Features features;
  try {
    for_each_feature(record, [&](std::string_view key, std::string_view feature) {
      CHECK(lies_within(key, record) && lies_within(feature, record));
      kind_of(feature);
      features[key] = feature;
    });
  } catch (const wire::Malformed&) {
    return std::nullopt;
  }
  return features;
}

// The column as it would be with no shortcut, which an unknown field in front turns off.
void check_values(const Column& column, const std::vector<Features>& records) {
  std::deque<std::string> padded;
  Column slow(column.key, column.kind);
  for (const Features& features : records) {
    const auto entry = features.find(column.key);
    const std::string_view feature =
        padded.emplace_back("\x78\x01" + std::string(entry == features.end() ? "" : entry->second));
    CHECK(slow.append(&feature, 1) == kNone);
  }
  CHECK(slow.lengths() == column.lengths() && slow.strings == column.strings &&
        slow.integers == column.integers);
  CHECK(std::equal(
      slow.floats.begin(), slow.floats.end(), column.floats.begin(), column.floats.end(),
      [](const float& a, const float& b) { return std::memcmp(&a, &b, sizeof a) == 0; }));
}

// Each step as a record of its own, or nothing if the record or the list is malformed.
std::optional<std::vector<Features>> steps_of(std::string_view record, std::string_view key) {
  std::vector<Features> steps;
  try {
    std::string_view list;
    for_each_entry<kSecondField>(record, [&](std::string_view found, std::string_view value) {
      CHECK(lies_within(found, record) && lies_within(value, record));
      if (found == key) list = value;
    });
    for (wire::Reader reader(list); !reader.done();) {
      if (const uint64_t tag = reader.varint(); tag == kFirstField)
        steps.push_back({{key, reader.bytes()}});
      else
        reader.skip(tag);
    }
  } catch (const wire::Malformed&) {
    return std::nullopt;
  }
  return steps;
}

void check_lists(const std::vector<std::string_view>& records) {
  ListParser parser({{"b", kBytes}, {"f", kFloat}, {"i", kInt64}});
  if (const auto failure = parser.parse(records)) {
    CHECK(failure->record < records.size() && failure->column < 3);
    return;
  }
  for (size_t i = 0; i < parser.columns.size(); ++i) {
    std::vector<Features> all;
    CHECK(parser.steps[i].size() == records.size());
    for (size_t record = 0; record < records.size(); ++record) {
      const auto steps = steps_of(records[record], parser.columns[i].key);
      CHECK(steps && int64_t(steps->size()) == std::max<int64_t>(parser.steps[i][record], 0));
      all.insert(all.end(), steps->begin(), steps->end());
    }
    check_values(parser.columns[i], all);
  }
}

void check_tensor(std::string_view message) {
  for (uint64_t value_field : {5, 6, 7, 8}) {
    try {
      const Tensor tensor(message, value_field);
      CHECK(lies_within(tensor.content, message));
      for (std::string_view item : tensor.strings) CHECK(lies_within(item, message));
      CHECK(tensor.shape.size() + tensor.integers.size() + tensor.floats.size() <= message.size());
    } catch (const wire::Malformed&) {
      return;
    }
  }
}

}  // namespace

// The first byte is the length of the first of two records.
void check_input(std::string_view input) {
  if (input.empty()) return;
  const auto cut = input.begin() + std::min<size_t>(1 + uint8_t(input[0]), input.size());
  // Allocations of their own, so that ASan sees a read past either.
  const std::vector<char> one(input.begin() + 1, cut), two(cut, input.end());
  const std::string_view records[] = {{one.data(), one.size()}, {two.data(), two.size()}};
  check_lists({records[0], records[1]});
  check_tensor(records[1]);
  const std::optional<Features> features[] = {features_of(records[0]), features_of(records[1])};

  std::map<std::string_view, Kind> kinds{{"b", kBytes}, {"f", kFloat}, {"i", kInt64}};
  for (const auto& [key, feature] : features[0].value_or(Features{})) {
    if (kind_of(feature) != kNone && kinds.size() < 12) kinds.emplace(key, kind_of(feature));
  }
  std::vector<Column> wanted;
  for (const auto& [key, kind] : kinds) wanted.emplace_back(key, kind);

  // Three groups, in an order that the input picks.
  std::vector<std::string_view> batch;
  std::vector<int> order;
  for (uint64_t bits = crc32c(input) & crc32c(records[0]), i = 0; i < 2 * kGroup; ++i) {
    order.push_back(bits >> i / 4 & 1);
    batch.push_back(records[order.back()]);
  }
  Parser parser(wanted);
  if (const auto failure = parser.parse(batch)) {
    const int which = order.at(failure->record);
    batch.resize(failure->record);
    CHECK(!Parser(wanted).parse(batch) && Parser(wanted).parse({records[which]}));
    if (failure->column == Failure::kNoExample) return;
    const Column& column = wanted.at(failure->column);
    CHECK(failure->found != column.kind);
    CHECK(!features[which] || kind_of(features[which]->at(column.key)) == failure->found);
    return;
  }
  if (!features[0] || !features[1]) return;
  std::vector<Features> expected;
  for (int which : order) expected.push_back(*features[which]);
  for (const Column& column : parser.columns) check_values(column, expected);
}
