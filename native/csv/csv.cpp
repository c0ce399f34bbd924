// CSV text to columns, in one pass that also knows the line of every bad cell.
#include <nanobind/stl/string.h>

#include <cfloat>
#include <memory>

#include "common/byte_spans.h"
#include "csv/csv_numbers.h"
#include "csv/csv_pieces.h"
#include "csv/csv_records.h"
#include "csv/packed_text.h"
#include "common/python_strings.h"

namespace headrace::csv {
namespace {

std::string_view view(const nb::bytes& data) {
  if (data.size() > UINT32_MAX) throw nb::value_error("the text is too long for one call");
  return {data.c_str(), data.size()};
}

char one_byte(nb::handle text) {
  const std::string value = nb::cast<std::string>(text);
  return value.empty() ? 0 : value[0];
}

// The fields of formats/csv/dialect.py's Dialect.
struct Dialect {
  char delimiter;
  bool quoting;
  Marks marks;
  std::string na_value, encoding;

  explicit Dialect(nb::handle source)
      : delimiter(one_byte(source.attr("delimiter"))),
        quoting(nb::cast<bool>(source.attr("quoting"))),
        marks{one_byte(source.attr("decimal")), one_byte(source.attr("thousands"))},
        na_value(view(nb::cast<nb::bytes>(source.attr("na_value")))),
        encoding(nb::cast<std::string>(source.attr("cell_encoding"))) {}

  bool is_na_value(const Field& field) const { return field.raw() == na_value; }

  // Spaces round a number mean nothing, so neither do those round the mark for a missing one.
  bool is_na_number(const Field& field) const {
    return !na_value.empty() && trimmed(field.raw()) == trimmed(na_value);
  }
};

// Up to `limit` records that are not empty, as (fields, offset after it, lines up to there).
// A bad one has no fields.
nb::list split(nb::bytes data, nb::handle dialect_object, bool at_end, size_t limit) {
  const Dialect dialect(dialect_object);
  Records records(view(data), dialect.delimiter, dialect.quoting, at_end);
  nb::list result;
  std::string scratch;
  for (Scan scan; result.size() < limit && (scan = records.next()) != Scan::kIncomplete;) {
    if (scan == Scan::kRecord && records.is_all_empty(" \t\r\n\x1a")) continue;
    nb::list fields;
    for (size_t i = 0; scan == Scan::kRecord && i < std::min(records.size(), kMaxFields); ++i) {
      fields.append(to_bytes(records[i].text(scratch)));
    }
    result.append(nb::make_tuple(fields, records.offset(), records.lines()));
  }
  return result;
}

// Returns (whether a row that is not empty was found, bytes read).
nb::tuple find_filled(nb::bytes data, nb::handle dialect_object, bool at_end) {
  const Dialect dialect(dialect_object);
  Records records(view(data), dialect.delimiter, dialect.quoting, at_end);
  const bool found = records.find_filled();
  return nb::make_tuple(found, records.offset());
}

// The order is that of formats/csv/survey.py's Cell.
enum Cell {
  kMissing,
  kInt24,
  kInt32,
  kInt53,
  kInt64,
  kHugeInteger,
  kFloat32,
  kLargeFloat,
  kFloat64,
  kCode,
  kText,
  kCellKinds
};

Cell classify(const Field& field, const Dialect& dialect, Number& number) {
  if (dialect.is_na_number(field)) return kMissing;
  if (!number.read(field.raw(), dialect.marks)) {
    return is_missing_number(field.raw()) ? kMissing : kText;
  }
  if (number.has_leading_zero) return kCode;
  if (number.is_integer) {
    int64_t value;
    if (!number.to_integer(value)) return kHugeInteger;
    if (value == int32_t(value)) return needs_float64(double(value)) ? kInt32 : kInt24;
    constexpr int64_t kExactInFloat64 = int64_t{1} << 53;
    return value >= -kExactInFloat64 && value <= kExactInFloat64 ? kInt53 : kInt64;
  }
  const double size = std::fabs(number.to_double());
  if (needs_float64(size)) return kLargeFloat;
  const bool fits_float32 = std::isfinite(float(size)) && (float(size) != 0 || size == 0);
  return number.is_word || fits_float32 ? kFloat32 : size <= DBL_MAX ? kFloat64 : kText;
}

// Counts each kind of cell in each column. Returns (counts, {column: (first text, its line)},
// rows, bytes read, lines read).
nb::tuple survey(nb::bytes data, nb::handle dialect_object, bool at_end, size_t width,
                 int64_t max_rows) {
  if (width < 1 || width > kMaxFields) throw nb::value_error("width is out of range");
  const Dialect dialect(dialect_object);
  Records records(view(data), dialect.delimiter, dialect.quoting, at_end);
  npy_intp shape[] = {npy_intp(width), kCellKinds};
  nb::object counts = checked(PyArray_ZEROS(2, shape, NPY_INT64, 0));
  int64_t* count = data_of<int64_t>(counts);
  std::vector<std::pair<std::string_view, int64_t>> examples(width);
  int64_t row_count = 0;
  {
    ReleaseGil unlocked(4.0 * data.size());
    Rows rows(records, width);
    Number number;
    for (Scan scan; row_count < max_rows && (scan = rows.next()) != Scan::kIncomplete;) {
      ++row_count;
      if (scan != Scan::kRecord || records.size() != width) continue;
      for (size_t i = 0; i < width; ++i) {
        const Cell cell = classify(records[i], dialect, number);
        if (count[i * kCellKinds + cell]++ == 0 && cell == kText) {
          examples[i] = {records[i].raw().substr(0, 200), rows.first_line()};
        }
      }
    }
  }
  nb::dict texts;
  for (size_t i = 0; i < width; ++i) {
    const auto& [text, line] = examples[i];
    if (!text.empty()) texts[nb::int_(i)] = nb::make_tuple(to_bytes(text), line);
  }
  return nb::make_tuple(counts, texts, row_count, records.offset(), records.lines());
}

struct Column {
  size_t field;
  char kind;  // NumPy's letters: i, u, f, b, U, S; or 'e' for a field that must be empty.
  size_t item_bytes = 0;
  int64_t lowest = 0, highest = 0;
  bool refuses_codes = false;
  bool rounds = false;    // Whether float32 may change a number's whole part.
  nb::object fill;        // A one-item array, which also gives the dtype.
  bool has_fill = false;  // Otherwise a missing value is an error.
  const char* fill_bytes = nullptr;

  bool is_string() const { return kind == 'U' || kind == 'S'; }
};

struct Problem {
  int64_t row, line;
  const char* cause;
  size_t column_or_count;
  std::string_view value;
};

template <class T>
void store(char* out, T value) {
  std::memcpy(out, &value, sizeof value);
}

const char* store_integer(const Number& number, const Column& column, char* out) {
  int64_t value;
  if (!number.to_integer(value)) {
    uint64_t large;
    if (column.kind == 'u' && column.item_bytes == 8 && number.to_large_unsigned(large)) {
      store(out, large);
      return nullptr;
    }
    return number.is_integer ? "out of range" : "not whole";
  }
  if (value < column.lowest || value > column.highest) return "out of range";
  switch (column.item_bytes) {
    case 4:
      store(out, int32_t(value));
      break;
    case 8:
      store(out, value);
      break;
    case 2:
      store(out, int16_t(value));
      break;
    default:
      store(out, int8_t(value));
  }
  return nullptr;
}

const char* store_float(const Number& number, const Column& column, char* out) {
  const double value = number.to_double();
  if (column.item_bytes == 8)
    store(out, value);
  else
    store(out, float(value));
  const bool overflows = std::isinf(column.item_bytes == 8 ? value : double(float(value)));
  if (overflows) return number.is_word ? nullptr : "out of range";
  const bool changes = column.item_bytes == 8
                           ? number.float64_changes_whole_part(value)
                           : !column.rounds && number.float32_changes_whole_part(value);
  return changes ? "rounded" : nullptr;
}

// Less is done before a thread has started. Wide rows need more, or threads share cache lines.
constexpr size_t kBytesPerThread = 128 << 10, kPieceBytes = 32 << 10, kPieceBytesPerField = 512;

class Parser {
 public:
  // `columns` holds (field, kind, fill, has_fill, refuses_codes, rounds). With `packs`, a column of
  // text comes as `Packed` cells wherever all its cells fit.
  Parser(nb::handle dialect, size_t width, nb::list columns, bool packs)
      : dialect_(dialect), width_(width), packs_(packs) {
    if (width < 1 || width > kMaxFields) throw nb::value_error("width is out of range");
    for (nb::handle item : columns) {
      Column column;
      column.field = nb::cast<size_t>(item[0]);
      column.kind = one_byte(item[1]);
      column.fill = item[2];
      column.has_fill = nb::cast<bool>(item[3]);
      column.refuses_codes = nb::cast<bool>(item[4]);
      column.rounds = nb::cast<bool>(item[5]);
      PyArrayObject* fill = as_array(column.fill);
      column.item_bytes = PyArray_ITEMSIZE(fill);
      column.fill_bytes = PyArray_BYTES(fill);
      const char kind = column.is_string() ? 'O' : column.kind == 'e' ? 'b' : column.kind;
      const size_t bytes = column.item_bytes;
      if (column.field >= width || PyArray_SIZE(fill) != 1 || PyArray_DESCR(fill)->kind != kind ||
          bytes > 8 || (kind == 'f' && bytes < 4)) {
        throw nb::value_error("a column's description is not valid");
      }
      const int bits = kind == 'b' ? 1 : std::min(63, int(8 * bytes) - (kind == 'i'));
      column.highest = int64_t((uint64_t{1} << bits) - 1);
      column.lowest = kind == 'i' ? -column.highest - 1 : 0;
      columns_.push_back(std::move(column));
    }
  }

  // Returns (columns, rows, problems, bytes read, lines read). A row with a problem is in the
  // columns too, holding fill values. `filled_row` is as for Rows.
  nb::tuple parse(nb::bytes data, bool at_end, int64_t max_rows, size_t filled_row,
                  int64_t threads) const {
    const std::string_view text = view(data);
    const int64_t breaks =
        count_of('\n', text) + (text.find('\r') == text.npos ? 0 : count_of('\r', text));
    const int64_t capacity = std::min({max_rows, breaks + 1, int64_t(text.size() / width_ + 1)});

    nb::list arrays;
    Output output;
    for (const Column& column : columns_) {
      const npy_intp packed_shape[] = {capacity, 2};
      // In other encodings, even bytes below 128 may stand for other characters.
      const bool packs =
          packs_ && column.is_string() && (column.kind == 'S' || dialect_.encoding == "utf-8");
      nb::object array = packs ? checked(PyArray_SimpleNew(2, packed_shape, NPY_UINT64))
                               : new_rows(as_array(column.fill), 1, capacity);
      output.strings.emplace_back(column.is_string() ? new Field[capacity] : nullptr);
      output.is_packed.push_back(packs);
      output.columns.push_back(data_of<char>(array));
      arrays.append(array);
    }

    Records records(text, dialect_.delimiter, dialect_.quoting, at_end);
    int64_t row_count = 0;
    std::vector<int64_t> lines;
    {
      ReleaseGil unlocked(4.0 * text.size());
      Rows rows(records, width_, filled_row);
      Number number;
      const std::optional<PlainRows> plain = plain_rows(output);
      threads = std::min<int64_t>(threads, text.size() / kBytesPerThread);
      const size_t piece_bytes = std::max(kPieceBytes, kPieceBytesPerField * width_);
      std::vector<Piece> pieces;
      if (plain && threads > 1) pieces = read_pieces(*plain, text, piece_bytes, capacity, threads);
      for (auto piece = pieces.begin(); row_count < capacity;) {
        const auto [at, line] = records.place();
        while (piece != pieces.end() && piece->begin < at) ++piece;
        if (piece != pieces.end() && piece->begin == at && piece->first_row == row_count &&
            piece->rows) {
          records.go_to({piece->end, line + piece->rows});
          for (int64_t i = 0; i < piece->rows; ++i) lines.push_back(line + i);
          row_count += piece->rows;
          continue;
        }
        const char* next = plain ? plain->read(at, text.data() + text.size(), row_count) : nullptr;
        if (next) {
          records.go_to({next, line + 1});
          lines.push_back(line);
          ++row_count;
          continue;
        }
        const Scan scan = rows.next();
        if (scan == Scan::kIncomplete) break;
        lines.push_back(rows.first_line());
        convert_row(records, scan, row_count++, rows.first_line(), number, output);
      }
      pack_strings(row_count, output);
    }
    make_strings(lines, output, arrays);

    nb::list problems, used;
    for (const Problem& found : output.problems) {
      problems.append(nb::make_tuple(found.row, found.line, found.cause, found.column_or_count,
                                     to_bytes(found.value.substr(0, 200))));
    }
    for (nb::handle array : arrays) used.append(array[nb::slice(row_count)]);
    return nb::make_tuple(used, row_count, problems, records.offset(), records.lines());
  }

 private:
  struct Output {
    std::vector<char*> columns;
    std::vector<std::unique_ptr<Field[]>> strings;  // Packed later, or made into objects.
    std::vector<bool> is_packed;
    std::vector<Problem> problems;
  };

  std::optional<PlainRows> plain_rows(Output& output) const {
    const char delimiter = dialect_.delimiter;
    const bool na_is_number = Number().read(dialect_.na_value, dialect_.marks);
    if (width_ == 1 || na_is_number || is_digit(delimiter) || delimiter == '-') return std::nullopt;
    std::vector<Step> steps(width_);
    for (size_t i = 0; i < columns_.size(); ++i) {
      const Column& column = columns_[i];
      Step& step = steps[column.field];
      if (step.out) return std::nullopt;
      const char* fill = column.has_fill ? column.fill_bytes : nullptr;
      step = {Step::kString, output.columns[i], fill, column.rounds};
      const bool wide = column.item_bytes == 8;
      if (column.is_string())
        step.out = reinterpret_cast<char*>(output.strings[i].get());
      else if (column.kind == 'f')
        step.kind = wide ? Step::kFloat64 : Step::kFloat32;
      else if (column.kind == 'i' && column.item_bytes >= 4)
        step.kind = wide ? Step::kInt64 : Step::kInt32;
      else
        return std::nullopt;
    }
    return PlainRows(std::move(steps), delimiter, dialect_.quoting, dialect_.marks.decimal,
                     dialect_.na_value);
  }

  void convert_row(const Records& record, Scan scan, int64_t row, int64_t line, Number& number,
                   Output& output) const {
    const char* cause = scan == Scan::kUnclosedQuote    ? "unclosed quote"
                        : scan == Scan::kTextAfterQuote ? "text after quote"
                        : record.size() != width_       ? "field count"
                                                        : nullptr;
    if (cause) output.problems.push_back({row, line, cause, record.size(), {}});
    const size_t count = columns_.size();
    for (size_t i = 0; i < count; ++i) {
      const Column& column = columns_[i];
      char* out = output.columns[i] + row * column.item_bytes;
      if (cause) {
        if (column.is_string())
          output.strings[i][row] = {nullptr, 0, false};
        else
          std::memcpy(out, column.fill_bytes, column.item_bytes);
        continue;
      }
      const Field& field = record[column.field];
      if (column.is_string()) {
        const bool missing = field.size == 0 || dialect_.is_na_value(field);
        output.strings[i][row] = missing ? Field{nullptr, 0, false} : field;
        if (missing && !column.has_fill) cause = "missing";
      } else {
        cause = convert_cell(field, column, number, out);
        if (cause) std::memcpy(out, column.fill_bytes, column.item_bytes);
      }
      if (cause) output.problems.push_back({row, line, cause, i, field.raw()});
    }
  }

  // Returns what is wrong with the cell, if anything.
  const char* convert_cell(const Field& field, const Column& column, Number& number,
                           char* out) const {
    if (column.kind == 'e') return trimmed(field.raw()).empty() ? nullptr : "not empty";
    if (!dialect_.is_na_number(field)) {
      if (number.read(field.raw(), dialect_.marks)) {
        if (number.has_leading_zero && column.refuses_codes) return "leading zero";
        return column.kind == 'f' ? store_float(number, column, out)
                                  : store_integer(number, column, out);
      }
      if (column.kind == 'b') {
        *out = equals_in_any_case(trimmed(field.raw()), "true");
        if (*out || equals_in_any_case(trimmed(field.raw()), "false")) return nullptr;
      }
      if (!is_missing_number(field.raw())) return "not a number";
    }
    if (!column.has_fill) return "missing";
    std::memcpy(out, column.fill_bytes, column.item_bytes);
    return nullptr;
  }

  // A run of rows at a time, whose text stays in the cache from the first column to the last.
  void pack_strings(int64_t rows, Output& output) const {
    constexpr int64_t kRun = 256;
    std::string scratch;
    for (int64_t first = 0; packs_ && first < rows; first += kRun) {
      for (size_t i = 0; i < columns_.size(); ++i) {
        const Field* const fields = output.strings[i].get();
        Packed* const out = reinterpret_cast<Packed*>(output.columns[i]);
        const bool is_text = columns_[i].kind == 'U';
        bool fits = output.is_packed[i];
        for (int64_t row = first, end = std::min(first + kRun, rows); fits && row < end; ++row) {
          const Field& field = fields[row];
          if (field.size > Packed::kLongest) {
            fits = false;
          } else {
            out[row] = field.begin ? Packed::of(field.text(scratch)) : Packed::missing();
            fits = !is_text || out[row].is_ascii();
          }
        }
        output.is_packed[i] = fits;
      }
    }
  }

  void make_strings(const std::vector<int64_t>& lines, Output& output, nb::list arrays) const {
    std::unique_ptr<StringMaker> makers[2];
    std::string scratch;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (!columns_[i].is_string() || output.is_packed[i]) continue;
      if (PyArray_TYPE(as_array(arrays[i])) != NPY_OBJECT)
        arrays[i] = new_vector(lines.size(), NPY_OBJECT);
      const bool is_text = columns_[i].kind == 'U';
      auto& make = makers[is_text];
      if (!make) make = std::make_unique<StringMaker>(is_text ? dialect_.encoding : "");
      make->forget();
      const nb::handle fill = *data_of<PyObject*>(columns_[i].fill);
      PyObject** out = data_of<PyObject*>(arrays[i]);
      for (size_t row = 0; row < lines.size(); ++row) {
        // A column's cells lie a row apart, in more text than the nearest caches hold.
        if (row + 8 < lines.size()) prefetch(output.strings[i][row + 8].begin, 1);
        const Field& field = output.strings[i][row];
        nb::object value = field.begin ? (*make)(field.text(scratch)) : nb::borrow(fill);
        if (!value.is_valid()) {
          output.problems.push_back({int64_t(row), lines[row], "encoding", i, field.raw()});
          value = nb::borrow(fill);
        }
        out[row] = value.release().ptr();
      }
    }
  }

  Dialect dialect_;
  size_t width_;
  bool packs_;
  std::vector<Column> columns_;
};

}  // namespace
}  // namespace headrace::csv

namespace headrace {

void bind_csv(nb::module_& module) {
  module.attr("CSV_MAX_RECORD_BYTES") = csv::kMaxRecordBytes;
  module.attr("CSV_MAX_FIELDS") = csv::kMaxFields;
  module.def("split_csv", csv::split);
  module.def("find_filled_csv_row", csv::find_filled);
  module.def("survey_csv", csv::survey);
  nb::class_<csv::Parser>(module, "CsvParser")
      .def(nb::init<nb::handle, size_t, nb::list, bool>())
      .def("parse", &csv::Parser::parse);
}

}  // namespace headrace
