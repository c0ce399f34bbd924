// Copying runs of rows: the one kernel behind ragged gather and padding.
#include <cstring>

#include "arrays.h"

namespace headrace {
namespace {

void require_inside(const Indices& starts, const Indices& lengths, int64_t rows) {
  if (starts.size != lengths.size) throw nb::value_error("expected one start for each length");
  for (int64_t i = 0; i < starts.size; ++i) {
    if (starts[i] < 0 || lengths[i] < 0 || starts[i] > rows - lengths[i]) {
      throw nb::index_error("a span is out of range");
    }
  }
}

// target[to[i]:][:lengths[i]] = source[from[i]:][:lengths[i]] for every i. Returns false, having
// done nothing, for arrays that are not contiguous plain data.
bool copy_spans(nb::handle source_array, nb::handle from_array, nb::handle target_array,
                nb::handle to_array, nb::handle lengths_array) {
  PyArrayObject *source = as_array(source_array), *target = as_array(target_array);
  const Indices from(from_array), to(to_array), lengths(lengths_array);
  if (!have_same_rows(source, target, 1) || !is_plain_data(source) ||
      !PyArray_IS_C_CONTIGUOUS(source) || !PyArray_ISCARRAY(target)) {
    return false;
  }
  require_inside(from, lengths, PyArray_DIM(source, 0));
  require_inside(to, lengths, PyArray_DIM(target, 0));
  if (PyArray_SIZE(source) == 0) return true;
  const int64_t row_bytes = PyArray_NBYTES(source) / PyArray_DIM(source, 0);
  const char* in = PyArray_BYTES(source);
  char* out = PyArray_BYTES(target);
  double rows = 0;
  for (int64_t i = 0; i < lengths.size; ++i) rows += double(lengths[i]);
  ReleaseGil unlocked(rows * double(row_bytes));
  for (int64_t i = 0; i < lengths.size; ++i) {
    if (i + 4 < lengths.size) prefetch(in + from[i + 4] * row_bytes, lengths[i + 4] * row_bytes);
    std::memmove(out + to[i] * row_bytes, in + from[i] * row_bytes, lengths[i] * row_bytes);
  }
  return true;
}

// [values[start:][:length] for each span]
nb::list view_spans(nb::handle values_array, nb::handle starts_array, nb::handle lengths_array) {
  PyArrayObject* values = as_array(values_array);
  const Indices starts(starts_array), lengths(lengths_array);
  if (PyArray_NDIM(values) == 0) throw nb::type_error("expected an array of rows");
  require_inside(starts, lengths, PyArray_DIM(values, 0));
  nb::list views;
  for (int64_t i = 0; i < starts.size; ++i) {
    views.append(view_of_rows(values, starts[i], starts[i] + lengths[i]));
  }
  return views;
}

}  // namespace

void bind_spans(nb::module_& module) {
  module.def("copy_spans", copy_spans);
  module.def("view_spans", view_spans);
}

}  // namespace headrace
