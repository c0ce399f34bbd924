// The Example parser, against a reading that has none of its shortcuts.
#include "example.h"

#include <map>
#include <optional>
#include <string>

#include "check.h"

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

// Compares the values of `column`'s last record with those of `feature`.
void check_values(const Column& column, std::string_view feature) {
  // An unknown field in front turns off the shortcut for single numbers.
  const std::string padded = "\x78\x01" + std::string(feature);
  Column slow(column.key, column.kind);
  slow.append(padded);
  CHECK(slow.lengths()[0] == column.lengths().back());
  CHECK(std::equal(slow.strings.rbegin(), slow.strings.rend(), column.strings.rbegin()));
  CHECK(std::equal(slow.integers.rbegin(), slow.integers.rend(), column.integers.rbegin()));
  CHECK(std::equal(slow.floats.rbegin(), slow.floats.rend(), column.floats.rbegin(),
                   [](const float& a, const float& b) { return std::memcmp(&a, &b, sizeof a) == 0; }));
}

}  // namespace

// The first byte is the length of the first of two records.
void check_input(std::string_view input) {
  if (input.empty()) return;
  const auto cut = input.begin() + std::min<size_t>(1 + uint8_t(input[0]), input.size());
  // Allocations of their own, so that ASan sees a read past either.
  const std::vector<char> one(input.begin() + 1, cut), two(cut, input.end());
  const std::string_view records[] = {{one.data(), one.size()}, {two.data(), two.size()}};
  const std::optional<Features> features[] = {features_of(records[0]), features_of(records[1])};

  std::map<std::string_view, Kind> kinds{{"b", kBytes}, {"f", kFloat}, {"i", kInt64}};
  for (const auto& [key, feature] : features[0].value_or(Features{})) {
    if (kind_of(feature) != kNone && kinds.size() < 12) kinds.emplace(key, kind_of(feature));
  }
  std::vector<Column> wanted;
  for (const auto& [key, kind] : kinds) wanted.emplace_back(key, kind);

  Parser parser(std::move(wanted), 3);
  for (int which : {0, 1, 0}) {
    try {
      parser.add(records[which]);
    } catch (const wire::Malformed&) {
      return;
    } catch (const WrongKind& wrong) {
      const Column& column = parser.columns.at(wrong.column);
      CHECK(wrong.found != column.kind);
      CHECK(!features[which] || kind_of(features[which]->at(column.key)) == wrong.found);
      return;
    }
    for (const Column& column : parser.columns) {
      size_t total = 0;
      for (int64_t length : column.lengths()) total += std::max<int64_t>(length, 0);
      CHECK(total == column.strings.size() + column.floats.size() + column.integers.size());
      if (!features[which]) continue;
      const auto entry = features[which]->find(column.key);
      check_values(column, entry == features[which]->end() ? "" : entry->second);
    }
  }
}
