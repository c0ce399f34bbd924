// Walks over nested elements. These run once a row, and read reference counts, so they hold the
// GIL.
#include <cfloat>
#include <cmath>

#include "common/arrays.h"

namespace headrace {
namespace {

constexpr int kMaxDepth = 64;

// Whether the only way to this array's memory is the array itself.
bool holds_memory_alone(PyArrayObject* array) {
  if (!PyArray_ISCARRAY(array)) return false;
  if (PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) return true;
  PyObject* base = PyArray_BASE(array);
  if (!base || !PyArray_CheckExact(base) || Py_REFCNT(base) != 1) return false;
  // A small view would keep its whole base alive.
  return PyArray_CHKFLAGS(as_array(base), NPY_ARRAY_OWNDATA) &&
         2 * PyArray_NBYTES(array) >= PyArray_NBYTES(as_array(base));
}

template <class T>
nb::object scalar(T value, int type) {
  PyArray_Descr* dtype = PyArray_DescrFromType(type);
  nb::object holder = nb::steal(reinterpret_cast<PyObject*>(dtype));
  return checked(PyArray_Scalar(&value, dtype, nullptr));
}

nb::object from_int(nb::handle value) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow) return nb::borrow(value);
  return number == int32_t(number) ? scalar(int32_t(number), NPY_INT32) : scalar(number, NPY_INT64);
}

nb::object from_float(double number) {
  const bool overflows = std::isfinite(number) && std::fabs(number) > FLT_MAX;
  return overflows ? scalar(number, NPY_FLOAT64) : scalar(float(number), NPY_FLOAT32);
}

struct Owner {
  nb::handle convert_other;

  // `alone` says that nobody else can reach the container that holds `value`.
  nb::object own(nb::handle value, bool alone, int depth) const {
    if (depth > kMaxDepth) throw nb::value_error("an element is nested more than 64 levels deep");
    PyObject* object = value.ptr();
    alone = alone && Py_REFCNT(object) == 1;
    if (PyArray_CheckExact(object)) {
      PyArrayObject* array = as_array(value);
      if (PyArray_NDIM(array) == 0 || PyArray_ISSTRING(array) ||
          PyDataType_REFCHK(PyArray_DESCR(array))) {
        return convert_other(value);
      }
      if (alone && holds_memory_alone(array)) return nb::borrow(value);
      return checked(PyArray_NewCopy(array, NPY_CORDER));
    }
    if (PyTuple_CheckExact(object)) return own_items(value, alone, depth);
    if (PyDict_CheckExact(object)) return own_values(value, alone, depth);
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) || value.is_none() ||
        PyArray_IsScalar(object, Number) || PyArray_IsScalar(object, Bool)) {
      return nb::borrow(value);
    }
    if (PyBool_Check(object)) return scalar(npy_bool(object == Py_True), NPY_BOOL);
    if (PyLong_CheckExact(object)) return from_int(value);
    if (PyFloat_CheckExact(object)) return from_float(PyFloat_AS_DOUBLE(object));
    return convert_other(value);
  }

  nb::object own_items(nb::handle sequence, bool alone, int depth) const {
    const Py_ssize_t size = PySequence_Fast_GET_SIZE(sequence.ptr());
    nb::object result = checked(PyTuple_New(size));
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (PySequence_Fast_GET_SIZE(sequence.ptr()) != size) {
        throw nb::value_error("a list changed its length while it was being read");
      }
      nb::object item = own(PySequence_Fast_GET_ITEM(sequence.ptr(), i), alone, depth + 1);
      PyTuple_SET_ITEM(result.ptr(), i, item.release().ptr());
    }
    return result;
  }

  nb::object own_values(nb::handle dict, bool alone, int depth) const {
    nb::dict result;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &key, &value);) {
      nb::object held_key = nb::borrow(key);
      result[held_key] = own(value, alone, depth + 1);
    }
    return std::move(result);
  }
};

// What the Python objects round a value take, roughly.
constexpr int64_t kObjectBytes = 64;

int64_t measure(PyObject* value, int depth);

// Long object arrays are sampled: visiting every string would cost as much as moving it. Bytes are
// all counted, because one record or image can be larger than a thousand others.
int64_t measure_objects(PyArrayObject* array, int depth) {
  PyObject** items = static_cast<PyObject**>(PyArray_DATA(array));
  const int64_t size = PyArray_SIZE(array), step = size / 64 + 1;
  int64_t bytes = 0, counted = 0;
  for (; counted < size && items[counted] && PyBytes_CheckExact(items[counted]); ++counted) {
    bytes += kObjectBytes + PyBytes_GET_SIZE(items[counted]);
  }
  if (counted == size) return bytes;
  bytes = 0;
  for (int64_t i = 0; i < size; i += step) bytes += items[i] ? measure(items[i], depth + 1) : 0;
  return bytes * step;
}

int64_t measure_other(PyObject* value) {
  nb::object size = nb::steal(PyObject_GetAttrString(value, "nbytes"));
  if (!size.is_valid()) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();  // Such as Ctrl-C.
    PyErr_Clear();
  }
  if (!size.is_valid() || !PyLong_Check(size.ptr())) {
    size = nb::module_::import_("sys").attr("getsizeof")(nb::handle(value));
  }
  return nb::cast<int64_t>(size);
}

int64_t measure(PyObject* value, int depth) {
  int64_t bytes = kObjectBytes;
  if (depth > kMaxDepth || value == Py_None) return bytes;
  if (PyArray_Check(value)) {
    PyArrayObject* array = as_array(value);
    const bool has_objects = PyArray_TYPE(array) == NPY_OBJECT && PyArray_ISCARRAY_RO(array);
    return bytes + PyArray_NBYTES(array) + (has_objects ? measure_objects(array, depth) : 0);
  }
  if (PyUnicode_Check(value)) return bytes + PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value);
  if (PyBytes_Check(value)) return bytes + PyBytes_GET_SIZE(value);
  if (PyTuple_Check(value) || PyList_Check(value)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); ++i) {
      bytes += measure(nb::borrow(PySequence_Fast_GET_ITEM(value, i)).ptr(), depth + 1);
    }
    return bytes;
  }
  if (PyDict_Check(value)) {
    PyObject* item;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, nullptr, &item);) {
      bytes += measure(nb::borrow(item).ptr(), depth + 1);
    }
    return bytes;
  }
  return PyArray_IsScalar(value, Generic) ? bytes / 2 : bytes + measure_other(value);
}

}  // namespace

void bind_elements(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def(
      "own",
      [](nb::handle value, nb::handle convert_other) {
        return Owner{convert_other}.own(value, true, 0);
      },
      any, nb::arg());
  module.def(
      "own_result",
      [](nb::handle value, nb::handle convert_other) {
        const Owner owner{convert_other};
        if (!PyList_CheckExact(value.ptr())) return owner.own(value, true, 0);
        return owner.own_items(value, Py_REFCNT(value.ptr()) == 1, 0);
      },
      any, nb::arg());
  module.def(
      "duplicate",
      [](nb::handle value, nb::handle convert_other) {
        return Owner{convert_other}.own(value, false, 0);
      },
      any, nb::arg());
  module.def("measure", [](nb::handle value) { return measure(value.ptr(), 0); }, any);
}

}  // namespace headrace
