// tf.train.Example, SequenceExample and TensorProto for Python.
#include "example/example.h"

#include "common/byte_spans.h"
#include "common/python_strings.h"
#include "example/sequence_example.h"
#include "example/tensor.h"

namespace headrace::example {
namespace {

// The bytes in a list or a contiguous object array. They are held, because another thread may
// change the container while they are parsed.
struct Records {
  std::vector<nb::object> held;
  std::vector<std::string_view> views;

  explicit Records(nb::handle source) {
    if (PyList_Check(source.ptr())) {
      const nb::ft_object_guard locked(source);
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

// From (key, kind) for each column. The keys are held, as the records are.
std::vector<Column> columns_for(nb::list wanted, std::vector<nb::bytes>& keys) {
  std::vector<Column> columns;
  for (nb::handle item : wanted) {
    const int kind = nb::cast<int>(item[1]);
    if (kind < kBytes || kind > kInt64) throw nb::value_error("unknown kind");
    keys.push_back(nb::cast<nb::bytes>(item[0]));
    columns.emplace_back(view(keys.back()), Kind(kind));
  }
  return columns;
}

// (values, lengths, the length that all share or -1). Columns of single numbers share `ones`.
nb::tuple to_python(const Column& column, nb::object& ones) {
  nb::object array = column.kind == kInt64   ? to_array(column.integers)
                     : column.kind == kFloat ? to_array(column.floats, NPY_FLOAT32)
                                             : nb::object(to_strings(column.strings, "")[0]);
  if (column.has_only_singles()) {
    if (!ones.is_valid() || PyArray_SIZE(as_array(ones)) != PyArray_SIZE(as_array(array)))
      ones = to_array(column.lengths());
    return nb::make_tuple(array, ones, 1);
  }
  const auto& lengths = column.lengths();
  const bool shared = std::equal(lengths.begin() + 1, lengths.end(), lengths.begin());
  return nb::make_tuple(array, to_array(lengths), shared ? lengths[0] : -1);
}

// Returns (columns, None); or (None, (record, column or -1, the kind found)). A column of lists is
// (the column of their steps, the number of steps in each record).
template <class AnyParser>
nb::tuple parse(nb::handle source, nb::list wanted) {
  const Records input(source);
  std::vector<nb::bytes> keys;
  AnyParser parser(columns_for(wanted, keys));
  std::optional<Failure> failure;
  {
    double bytes = 0;
    for (std::string_view span : input.views) bytes += span.size();
    ReleaseGil unlocked(4 * bytes);
    failure = parser.parse(input.views);
  }
  if (failure) {
    return nb::make_tuple(nb::none(),
                          nb::make_tuple(failure->record, failure->column, int(failure->found)));
  }

  nb::list result;
  nb::object ones;
  for (size_t i = 0; i < parser.columns.size(); ++i) {
    const nb::tuple column = to_python(parser.columns[i], ones);
    if constexpr (std::is_same_v<AnyParser, ListParser>)
      result.append(nb::make_tuple(column, to_array(parser.steps[i])));
    else
      result.append(column);
  }
  return nb::make_tuple(result, nb::none());
}

// The keys of a SequenceExample's lists, as far as they can be read. An Example has none.
nb::list list_feature_lists(nb::bytes record) {
  nb::list keys;
  try {
    for_each_entry<kSecondField>(view(record), [&](auto key, auto) { keys.append(to_bytes(key)); });
  } catch (const wire::Malformed&) {
  }
  return keys;
}

// (dtype, shape, the content's start and size, the listed values), or None if it is no tensor.
// Those values are bytes for floats, and otherwise an array.
nb::object split_tensor(nb::bytes message, uint64_t value_field) {
  try {
    const Tensor tensor(view(message), value_field);
    nb::list shape;
    for (int64_t size : tensor.shape) shape.append(size);
    const nb::object listed = value_field == Tensor::kStringField
                                  ? nb::object(to_strings(tensor.strings, "")[0])
                              : tensor.integers.empty() ? to_bytes(tensor.floats)
                                                        : to_array(tensor.integers);
    const size_t start = tensor.content.empty() ? 0 : tensor.content.data() - message.c_str();
    return nb::make_tuple(tensor.dtype, shape, start, tensor.content.size(), listed);
  } catch (const wire::Malformed&) {
    return nb::none();
  }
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
  module.def("parse_examples", example::parse<example::Parser>);
  module.def("parse_feature_lists", example::parse<example::ListParser>);
  module.def("list_feature_lists", example::list_feature_lists);
  module.def("split_tensor", example::split_tensor);
  module.def("list_example_features", example::list_features);
  module.def("encode_varints", example::encode_varints);
}

}  // namespace headrace
