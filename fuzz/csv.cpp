// CSV records and numbers. A row that PlainRows accepts must be read as the general code reads it.
#include <algorithm>
#include <array>

#include "check.h"
#include "csv/csv_numbers.h"
#include "csv/csv_plain_rows.h"
#include "csv/packed_text.h"

using namespace headrace::csv;

namespace {

constexpr size_t kMostFields = 8, kSettingBytes = 4 + kMostFields;
constexpr char kFill[8] = {1, 2, 3, 4, 5, 6, 7, 8};
constexpr std::string_view kNaValues[] = {"", "NA", "?", "-"};

struct Cell {
  alignas(Field) char out[sizeof(Field)];
};

template <class T>
bool holds(const Cell& cell, T value) {
  return std::memcmp(cell.out, &value, sizeof value) == 0;
}

void check_cell(const Step& step, const Cell& cell, const Field& field, Marks marks,
                std::string_view na) {
  if (step.kind == Step::kIgnore) return;
  if (step.kind == Step::kString) {
    Field quick;
    std::memcpy(&quick, cell.out, sizeof quick);
    if (field.size == 0 || field.raw() == na) return CHECK(step.fill && !quick.begin);
    return CHECK(quick.begin == field.begin && quick.size == field.size &&
                 !field.has_doubled_quotes);
  }
  if (field.size == 0) {
    const bool narrow = step.kind == Step::kInt32 || step.kind == Step::kFloat32;
    return CHECK(step.fill && std::memcmp(cell.out, kFill, narrow ? 4 : 8) == 0);
  }
  Number number;
  CHECK(trimmed(field.raw()) != na && number.read(field.raw(), marks) && !number.has_leading_zero);
  const double real = number.to_double();
  CHECK(step.kind != Step::kFloat32 || step.rounds || !number.float32_changes_whole_part(real));
  CHECK(step.kind < Step::kFloat32 || !number.float64_changes_whole_part(real));
  if (step.kind == Step::kFloat32) return CHECK(holds(cell, float(number.to_double())));
  if (step.kind == Step::kFloat64) return CHECK(holds(cell, number.to_double()));
  int64_t value;
  CHECK(number.to_integer(value));
  CHECK(step.kind == Step::kInt64 ? holds(cell, value)
                                  : value == int32_t(value) && holds(cell, int32_t(value)));
}

void check_packing(std::string_view text) {
  if (text.size() > Packed::kLongest) return;
  const std::vector<char> exact(text.begin(), text.end());
  char plain[sizeof(Packed)] = {};
  std::copy(text.begin(), text.end(), plain);
  plain[Packed::kLongest] = char(text.size());
  const Packed packed = Packed::of({exact.data(), exact.size()});
  CHECK(std::memcmp(packed.data(), plain, sizeof plain) == 0);
  CHECK(packed.is_ascii() == std::none_of(plain, std::end(plain), [](char c) { return c & 0x80; }));
}

void convert_every_way(const Field& field, Marks marks) {
  std::string scratch;
  CHECK(field.text(scratch).size() <= field.size);
  check_packing(field.text(scratch));
  Number number;
  const bool missing = is_missing_number(field.raw());
  if (!number.read(field.raw(), marks)) return;
  CHECK(!missing);
  int64_t value;
  uint64_t large;
  const bool whole = number.to_integer(value);
  const bool is_large = !whole && number.to_large_unsigned(large);
  const double real = number.to_double();
  CHECK(!whole || real == double(value));
  CHECK(!is_large || real == double(large));
  const bool rounded = number.float64_changes_whole_part(real);
  CHECK(!whole || rounded == (real >= 0x1p63 || int64_t(real) != value));
  const bool merged = number.float32_changes_whole_part(real);
  CHECK(!whole || merged == (float(real) >= 0x1p63f || int64_t(float(real)) != value));
}

}  // namespace

// The input is the dialect (3 bytes), the width (1), each field's step (8), and the text.
void check_input(std::string_view input) {
  if (input.size() < kSettingBytes) return;
  const auto setting = [&](size_t i) { return uint8_t(input[i]); };
  const char delimiter = ",;\t| :."[setting(0) % 7];
  const Marks marks = std::array<Marks, 6>{
      {{'.', 0}, {',', 0}, {'.', ','}, {',', '.'}, {',', ' '}, {'.', '\''}}}[setting(1) % 6];
  const std::string_view na = kNaValues[setting(2) & 3], text = input.substr(kSettingBytes);
  const bool quoting = !(setting(2) & 4), at_end = !(setting(2) & 8);
  const size_t width = 1 + setting(3) % kMostFields;

  std::array<Cell, kMostFields> cells;
  std::vector<Step> steps;
  for (size_t i = 0; i < width; ++i) {
    const uint8_t choice = setting(4 + i);
    const char* fill = choice & 0x80 ? nullptr : kFill;
    steps.push_back({Step::Kind(choice % 6), cells[i].out, fill, bool(choice & 0x40)});
  }
  const PlainRows plain(steps, delimiter, quoting, marks.decimal, na);
  const bool may_be_plain = width > 1;  // As in native/csv/csv.cpp.

  Records records(text, delimiter, quoting, at_end);
  Rows rows(records, width);
  for (;;) {
    cells = {};
    const Records::Place before = records.place();
    const char* next = may_be_plain ? plain.read(before.at, text.data() + text.size(), 0) : nullptr;
    const Scan scan = rows.next();
    if (next) {
      CHECK(scan == Scan::kRecord && records.size() == width && records.place().at == next);
      CHECK(rows.first_line() == before.lines && records.lines() == before.lines + 1);
      for (size_t i = 0; i < width; ++i) check_cell(steps[i], cells[i], records[i], marks, na);
    }
    if (scan == Scan::kIncomplete) return CHECK(!at_end || records.offset() == text.size());
    CHECK(records.place().at > before.at && records.offset() <= text.size());
    for (size_t i = 0; scan == Scan::kRecord && i < std::min(records.size(), kMaxFields); ++i) {
      CHECK(lies_within(records[i].raw(), text));
      convert_every_way(records[i], marks);
    }
  }
}
