// tf.train.Example for Python.
#include "example/example.h"

#include "common/byte_spans.h"
#include "common/python_strings.h"

namespace headrace::example {
namespace {

// The bytes in a list or a contiguous object array. They are held, because another thread may
// change the container while they are parsed.
struct Records {
  std::vector<nb::object> held;
  std::vector<std::string_view> views;

  explicit Records(nb::handle source) {
    if (PyList_Check(source.ptr())) {
      hold(PySequence_Fast_ITEMS(source.ptr()), PyList_GET_SIZE(source.ptr()));
      return;
    }
    PyArrayObject* array = as_array(source);
    if (PyArray_TYPE(array) != NPY_OBJECT || !PyArray_ISCARRAY_RO(array)) {
      throw nb::type_error("expected a contiguous object array");
    }
    hold(data_of<PyObject*>(source), PyArray_SIZE(array));
  }

 private:
  void hold(PyObject* const* items, size_t count) {
    held.reserve(count);
    views.reserve(count);
    for (size_t i = 0; i < count; ++i) {
      if (!items[i] || !PyBytes_CheckExact(items[i])) throw nb::type_error("expected bytes");
      held.push_back(nb::borrow(items[i]));
      views.emplace_back(PyBytes_AS_STRING(items[i]), PyBytes_GET_SIZE(items[i]));
    }
  }
};

// `wanted` holds (key, kind). Returns (columns, None), with each column as (values, lengths, the
// length that all records share or -1); or (None, (record, column or -1, the kind found)).
nb::tuple parse(nb::handle source, nb::list wanted) {
  const Records input(source);
  const std::vector<std::string_view>& records = input.views;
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
