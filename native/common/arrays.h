// NumPy's C API, and the few helpers that every kernel binding needs.
//
// nanobind's own array type costs about 300 ns an argument, which is too much for kernels that
// take hundreds of columns or run once a row.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL headrace_numpy_api
#ifndef HEADRACE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "common/cpu.h"

namespace nb = nanobind;

namespace headrace {

inline nb::object checked(PyObject* created) {
  if (!created) throw nb::python_error();
  return nb::steal(created);
}

inline PyArrayObject* as_array(nb::handle value) {
  if (!PyArray_Check(value.ptr())) throw nb::type_error("expected a NumPy array");
  return reinterpret_cast<PyArrayObject*>(value.ptr());
}

template <class T>
T* data_of(nb::handle array) {
  return static_cast<T*>(PyArray_DATA(as_array(array)));
}

inline nb::object new_vector(int64_t size, int type = NPY_INT64) {
  npy_intp shape = size;
  return checked(PyArray_SimpleNew(1, &shape, type));
}

// A new array of `rows` rows, each with the dtype of `like` and its shape from `first_axis` on.
inline nb::object new_rows(PyArrayObject* like, int first_axis, int64_t rows) {
  npy_intp shape[NPY_MAXDIMS + 1] = {rows};
  int rank = 1;
  for (int axis = first_axis; axis < PyArray_NDIM(like); ++axis) {
    shape[rank++] = PyArray_DIM(like, axis);
  }
  PyArray_Descr* dtype = PyArray_DESCR(like);
  Py_INCREF(dtype);
  return checked(
      PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, nullptr, nullptr, 0, nullptr));
}

inline bool is_plain_data(PyArrayObject* array) { return !PyDataType_REFCHK(PyArray_DESCR(array)); }

inline bool have_same_rows(PyArrayObject* a, PyArrayObject* b, int first_axis) {
  const int rank = PyArray_NDIM(a);
  return rank == PyArray_NDIM(b) && rank >= first_axis &&
         PyArray_CompareLists(PyArray_DIMS(a) + first_axis, PyArray_DIMS(b) + first_axis,
                              rank - first_axis) &&
         PyArray_EquivTypes(PyArray_DESCR(a), PyArray_DESCR(b));
}

// array[start:stop], for bounds that the caller has checked.
inline nb::object view_of_rows(PyArrayObject* array, int64_t start, int64_t stop) {
  npy_intp shape[NPY_MAXDIMS];
  std::copy_n(PyArray_DIMS(array), PyArray_NDIM(array), shape);
  shape[0] = stop - start;
  Py_INCREF(PyArray_DESCR(array));
  nb::object view = checked(PyArray_NewFromDescr(
      &PyArray_Type, PyArray_DESCR(array), PyArray_NDIM(array), shape, PyArray_STRIDES(array),
      PyArray_BYTES(array) + start * PyArray_STRIDE(array, 0),
      PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, nullptr));
  Py_INCREF(array);
  if (PyArray_SetBaseObject(as_array(view), reinterpret_cast<PyObject*>(array)) < 0) {
    throw nb::python_error();
  }
  return view;
}

// A borrowed, contiguous int64 array.
struct Indices {
  const int64_t* data;
  int64_t size;

  explicit Indices(nb::handle value) {
    PyArrayObject* array = as_array(value);
    if (!PyArray_EquivTypenums(PyArray_TYPE(array), NPY_INT64) || !PyArray_ISCARRAY_RO(array)) {
      throw nb::type_error("expected a contiguous int64 array");
    }
    data = static_cast<const int64_t*>(PyArray_DATA(array));
    size = PyArray_SIZE(array);
  }

  int64_t operator[](int64_t i) const { return data[i]; }

  void require_below(int64_t limit) const {
    bool inside = limit >= 0;
    for (int64_t i = 0; i < size; ++i) inside &= uint64_t(data[i]) < uint64_t(limit);
    if (!inside) throw nb::index_error("a position is out of range");
  }
};

// Releases the GIL for long work only: getting it back can take 5 ms when another thread is busy.
class ReleaseGil {
 public:
  explicit ReleaseGil(double bytes_of_work) {
    if (bytes_of_work >= 256 * 1024) released_.emplace();
  }

 private:
  std::optional<nb::gil_scoped_release> released_;
};

}  // namespace headrace
