// tf.train.Example for Python.
#include "example/example.h"

#include "common/byte_spans.h"
#include "common/python_strings.h"

namespace headrace::example {
namespace {

// From a list of bytes, which must stay as it is; or from (buffer, starts, stops).
std::vector<std::string_view> records_of(nb::handle source) {
  if (!nb::isinstance<nb::list>(source)) return byte_spans(source[0], source[1], source[2]);
  std::vector<std::string_view> records;
  for (nb::handle record : source) records.push_back(view(nb::cast<nb::bytes>(record)));
  return records;
}

// `wanted` holds (key, kind). Returns (columns, None), with each column as (values, lengths, the
// length that all records share or -1); or (None, (record, column or -1, the kind found)).
nb::tuple parse(nb::handle source, nb::list wanted) {
  const std::vector<std::string_view> records = records_of(source);
  std::vector<nb::bytes> keys;
  std::vector<Column> columns;
  for (nb::handle item : wanted) {
    const int kind = nb::cast<int>(item[1]);
    if (kind < kBytes || kind > kInt64) throw nb::value_error("unknown kind");
    keys.push_back(nb::cast<nb::bytes>(item[0]));
    columns.emplace_back(view(keys.back()), Kind(kind));
  }
  Parser parser(std::move(columns));
  std::optional<Failure> failure;
  {
    double bytes = 0;
    for (std::string_view span : records) bytes += span.size();
    ReleaseGil unlocked(4 * bytes);
    failure = parser.parse(records);
  }
  if (failure) {
    return nb::make_tuple(nb::none(),
                          nb::make_tuple(failure->record, failure->column, int(failure->found)));
  }

  nb::list result;
  const nb::object ones = to_array(std::vector<int64_t>(records.size(), 1));
  for (const Column& column : parser.columns) {
    nb::object array = column.kind == kInt64   ? to_array(column.integers)
                       : column.kind == kFloat ? to_array(column.floats, NPY_FLOAT32)
                                               : nb::object(to_strings(column.strings, "")[0]);
    if (column.has_only_singles()) {
      result.append(nb::make_tuple(array, ones, 1));
      continue;
    }
    const auto& lengths = column.lengths();
    const bool shared = std::equal(lengths.begin() + 1, lengths.end(), lengths.begin());
    result.append(nb::make_tuple(array, to_array(lengths), shared ? lengths[0] : -1));
  }
  return nb::make_tuple(result, nb::none());
}

// {key: kind} of one record, or None if it is no Example.
nb::object list_features(nb::bytes record) {
  nb::dict kinds;
  try {
    for_each_feature(view(record), [&](std::string_view key, std::string_view feature) {
      kinds[to_bytes(key)] = int(kind_of(feature));
    });
  } catch (const wire::Malformed&) {
    return nb::none();
  }
  return std::move(kinds);
}

nb::bytes encode_varints(nb::handle array) {
  const Indices numbers(array);
  std::string encoded;
  for (int64_t i = 0; i < numbers.size; ++i) {
    uint64_t value = numbers[i];
    for (; value >= 0x80; value >>= 7) encoded += char(value | 0x80);
    encoded += char(value);
  }
  return to_bytes(encoded);
}

}  // namespace
}  // namespace headrace::example

namespace headrace {

void bind_example(nb::module_& module) {
  module.def("parse_examples", example::parse);
  module.def("list_example_features", example::list_features);
  module.def("encode_varints", example::encode_varints);
}

}  // namespace headrace
