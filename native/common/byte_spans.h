// Byte strings that Python holds as one buffer with starts and stops.
#pragma once

#include <string_view>
#include <vector>

#include "common/arrays.h"

namespace headrace {

inline std::string_view view(const nb::bytes& data) { return {data.c_str(), data.size()}; }

inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

template <class T>
nb::object to_array(const std::vector<T>& values, int type = NPY_INT64) {
  nb::object array = new_vector(values.size(), type);
  std::copy(values.begin(), values.end(), data_of<T>(array));
  return array;
}

inline std::vector<std::string_view> byte_spans(nb::handle values, nb::handle starts_array,
                                                nb::handle stops_array) {
  PyArrayObject* array = as_array(values);
  const Indices starts(starts_array), stops(stops_array);
  if (PyArray_TYPE(array) != NPY_UINT8 || !PyArray_IS_C_CONTIGUOUS(array) ||
      starts.size != stops.size) {
    throw nb::type_error("expected contiguous bytes, and as many starts as stops");
  }
  std::vector<std::string_view> spans(starts.size);
  for (int64_t i = 0; i < starts.size; ++i) {
    if (starts[i] < 0 || stops[i] < starts[i] || stops[i] > PyArray_SIZE(array)) {
      throw nb::index_error("a span is out of range");
    }
    spans[i] = {PyArray_BYTES(array) + starts[i], size_t(stops[i] - starts[i])};
  }
  return spans;
}

}  // namespace headrace
