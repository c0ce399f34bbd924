// Walks over nested elements. These run once a row, and read reference counts, so they hold the
// GIL. Where there is none they lock each container, since its maker may still be changing it.
#include <cfloat>
#include <cmath>
#include <vector>

#include "common/arrays.h"

namespace headrace {
namespace {

constexpr int kMaxDepth = 64;

// Without a GIL the count is in two parts, and their sum may be 1 while other threads change them.
bool has_one_owner([[maybe_unused]] PyObject* object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniquelyReferenced(object);
#elif defined(Py_GIL_DISABLED)
  return false;
#else
  return Py_REFCNT(object) == 1;
#endif
}

// From Python 3.14 on, passing a variable may leave its count at 1.
bool is_temporary(PyObject* argument) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(argument);
#else
  return has_one_owner(argument);
#endif
}

// Whether the only way to this array's memory is the array itself.
bool holds_memory_alone(PyArrayObject* array) {
  if (!PyArray_ISCARRAY(array)) return false;
  if (PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA)) return true;
  PyObject* base = PyArray_BASE(array);
  if (!base || !PyArray_CheckExact(base) || !has_one_owner(base)) return false;
  // A small view would keep its whole base alive.
  return PyArray_CHKFLAGS(as_array(base), NPY_ARRAY_OWNDATA) &&
         2 * PyArray_NBYTES(array) >= PyArray_NBYTES(as_array(base));
}

template <class Object, class T>
nb::object scalar(PyTypeObject& type, T value) {
  nb::object made = checked(type.tp_alloc(&type, 0));
  reinterpret_cast<Object*>(made.ptr())->obval = value;
  return made;
}

// The usual types come first, because asking for a base class is slow.
bool is_numpy_number(PyObject* value) {
  const PyTypeObject* type = Py_TYPE(value);
  return type == &PyInt32ArrType_Type || type == &PyInt64ArrType_Type ||
         type == &PyFloatArrType_Type || type == &PyBoolArrType_Type ||
         PyArray_IsScalar(value, Number);
}

nb::object from_int(nb::handle value) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow) return nb::borrow(value);
  if (number != int32_t(number)) return scalar<PyInt64ScalarObject>(PyInt64ArrType_Type, number);
  return scalar<PyInt32ScalarObject>(PyInt32ArrType_Type, int32_t(number));
}

// The rule of data/narrowing.py.
nb::object from_float(double number) {
  const double size = std::fabs(number);
  if (size >= 0x1p24 && (size < 0x1p64 || (size > FLT_MAX && std::isfinite(size)))) {
    return scalar<PyDoubleScalarObject>(PyDoubleArrType_Type, number);
  }
  return scalar<PyFloatScalarObject>(PyFloatArrType_Type, float(number));
}

struct Owner {
  nb::handle convert;  // Takes what is rare.

  // `alone` says that nobody else can reach the container that holds `value`.
  nb::object own(nb::handle value, bool alone, int depth) const {
    if (depth > kMaxDepth) throw nb::value_error("an element is nested more than 64 levels deep");
    PyObject* object = value.ptr();
    alone = alone && has_one_owner(object);
    const nb::object held = alone ? nb::object() : nb::borrow(value);  // Others may drop it.
    if (PyArray_CheckExact(object)) {
      PyArrayObject* array = as_array(value);
      if (PyArray_NDIM(array) == 0 || PyArray_ISSTRING(array) ||
          PyDataType_REFCHK(PyArray_DESCR(array))) {
        return convert(value);
      }
      if (alone && holds_memory_alone(array)) return nb::borrow(value);
      return checked(PyArray_NewCopy(array, NPY_CORDER));
    }
    if (PyTuple_CheckExact(object)) return own_items(value, alone, depth);
    if (PyDict_CheckExact(object)) return own_values(value, alone, depth);
    if (PyBool_Check(object)) {
      return nb::borrow(object == Py_True ? PyArrayScalar_True : PyArrayScalar_False);
    }
    if (PyLong_CheckExact(object)) return from_int(value);
    if (PyFloat_CheckExact(object)) return from_float(PyFloat_AS_DOUBLE(object));
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) || value.is_none() ||
        is_numpy_number(object)) {
      return nb::borrow(value);
    }
    return convert(value);
  }

  // A list that a function returns is a tuple of results.
  nb::object own_result(nb::handle value) const {
    const bool alone = is_temporary(value.ptr());
    return PyList_CheckExact(value.ptr()) ? own_items(value, alone, 0) : own(value, alone, 0);
  }

  nb::object own_items(nb::handle sequence, bool alone, int depth) const {
    const nb::ft_object_guard locked(sequence);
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
    const nb::ft_object_guard locked(dict);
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

nb::object optional_attribute(PyObject* value, const char* name) {
  nb::object found = nb::steal(PyObject_GetAttrString(value, name));
  if (!found.is_valid()) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();  // Such as Ctrl-C.
    PyErr_Clear();
  }
  return found;
}

// What an object says of its size, as tensors and Pillow's images do; otherwise -1.
int64_t declared_size(nb::handle value) {
  if (nb::object size = optional_attribute(value.ptr(), "nbytes"); size.is_valid()) {
    int64_t bytes = 0;
    if (nb::try_cast(size, bytes, false)) return bytes;
  }
  if (!PyObject_HasAttrString(value.type().ptr(), "getbands")) return -1;
  const nb::object pixels = value.attr("width") * value.attr("height");
  return nb::cast<int64_t>(pixels) * int64_t(nb::len(value.attr("getbands")()));
}

constexpr Py_ssize_t kAhead = 4;

// Shuffled rows lie all over memory. So a later row is prefetched, and the table of a nearer dict.
HEADRACE_INLINE void expect_rows(PyObject* const* rows) {
  prefetch(reinterpret_cast<const char*>(rows[3 * kAhead]), sizeof(PyDictObject));
  if (PyObject* row = rows[kAhead]; PyDict_CheckExact(row)) {
    prefetch(reinterpret_cast<const char*>(reinterpret_cast<PyDictObject*>(row)->ma_keys), 128);
  }
}

// Sizes in bytes. Inside an object that is no plain container, only parts with at most
// `most_owners` references count: others may be shared by all rows, or lead round in a circle.
struct Scale {
  Py_ssize_t most_owners;

  int64_t measure(PyObject* value, int depth) const {
    int64_t bytes = kObjectBytes;
    if (depth > kMaxDepth || value == Py_None) return bytes;
    if (PyArray_CheckExact(value)) return bytes + measure_array(as_array(value), depth);
    if (PyUnicode_Check(value)) return bytes + PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value);
    if (PyBytes_Check(value)) return bytes + PyBytes_GET_SIZE(value);
    if (PyTuple_Check(value) || PyList_Check(value)) {
      const nb::ft_object_guard locked(value);
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); ++i) {
        if (i + 3 * kAhead < PySequence_Fast_GET_SIZE(value)) {
          expect_rows(PySequence_Fast_ITEMS(value) + i);
        }
        bytes += measure(nb::borrow(PySequence_Fast_GET_ITEM(value, i)).ptr(), depth + 1);
      }
      return bytes;
    }
    if (PyDict_Check(value)) {
      const nb::ft_object_guard locked(value);
      PyObject* item;
      for (Py_ssize_t at = 0; PyDict_Next(value, &at, nullptr, &item);) {
        bytes += measure(nb::borrow(item).ptr(), depth + 1);
      }
      return bytes;
    }
    if (PyLong_Check(value) || is_numpy_number(value) || PyFloat_Check(value)) return bytes / 2;
    if (PyArray_Check(value)) return bytes + measure_array(as_array(value), depth);
    return bytes + measure_other(value, depth);
  }

  int64_t measure_array(PyArrayObject* array, int depth) const {
    const bool has_objects = PyArray_TYPE(array) == NPY_OBJECT && PyArray_ISCARRAY_RO(array);
    int64_t bytes = PyArray_ITEMSIZE(array);  // PyArray_NBYTES is a call into NumPy.
    for (int axis = 0; axis < PyArray_NDIM(array); ++axis) bytes *= PyArray_DIM(array, axis);
    return bytes + (has_objects ? measure_objects(array, depth) : 0);
  }

  // Long object arrays are sampled: visiting every string would cost as much as moving it. Bytes
  // are all counted, because one record or image can be larger than a thousand others.
  int64_t measure_objects(PyArrayObject* array, int depth) const {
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

  int64_t measure_other(PyObject* value, int depth) const {
    if (const int64_t declared = declared_size(value); declared >= 0) return declared;
    const nb::object own = nb::module_::import_("sys").attr("getsizeof")(nb::handle(value));
    // Some objects, such as data frames, count their parts themselves.
    return std::max(nb::cast<int64_t>(own), measure_parts(value, depth));
  }

  int64_t measure_parts(PyObject* value, int depth) const {
    if (depth > kMaxDepth || !PyObject_IS_GC(value) || PyType_Check(value)) return 0;
    std::vector<nb::object> parts;
    const visitproc collect = [](PyObject* part, void* found) {
      static_cast<std::vector<nb::object>*>(found)->push_back(nb::borrow(part));
      return 0;
    };
    {
      const nb::ft_object_guard locked(value);
      Py_TYPE(value)->tp_traverse(value, collect, &parts);
    }
    int64_t bytes = 0;
    for (const nb::object& held : parts) {
      PyObject* part = held.ptr();
      const Py_ssize_t owners = Py_REFCNT(part) - 1;
      if (PyArray_Check(part) ? owners > most_owners : owners > 1) continue;
      const bool is_container = PyTuple_Check(part) || PyList_Check(part) || PyDict_Check(part);
      bytes +=
          is_container ? kObjectBytes + measure_parts(part, depth + 1) : measure(part, depth + 1);
    }
    return bytes;
  }
};

// Appends an element that has just been made, and returns its size. Its maker may still refer to
// its arrays.
nb::object keep(nb::handle element, nb::handle elements) {
  const int64_t bytes = Scale{2}.measure(element.ptr(), 0);
  if (PyList_Append(elements.ptr(), element.ptr()) < 0) throw nb::python_error();
  return nb::int_(bytes);
}

using Arguments = PyObject* const*;

// These run once a row, where nanobind's dispatch would cost more than their work.
template <Py_ssize_t kCount, nb::object (*kBody)(Arguments)>
void define(nb::module_& module, const char* name) {
  const auto call = +[](PyObject*, Arguments arguments, Py_ssize_t count) -> PyObject* {
    try {
      if (count == kCount) return kBody(arguments).release().ptr();
      PyErr_Format(PyExc_TypeError, "expected %zd arguments", kCount);
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
    return nullptr;
  };
  const auto entry = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call));
  static PyMethodDef method{name, entry, METH_FASTCALL, nullptr};
  module.attr(name) = checked(PyCFunction_New(&method, nullptr));
}

nb::object own(Arguments given) { return Owner{given[1]}.own(given[0], is_temporary(given[0]), 0); }
nb::object own_result(Arguments given) { return Owner{given[1]}.own_result(given[0]); }
nb::object duplicate(Arguments given) { return Owner{given[1]}.own(given[0], false, 0); }
nb::object keep_owned(Arguments given) { return keep(given[0], given[1]); }
nb::object keep_result(Arguments given) {
  return keep(Owner{given[2]}.own_result(given[0]), given[1]);
}
nb::object measure(Arguments given) { return nb::int_(Scale{1}.measure(given[0], 0)); }

}  // namespace

void bind_elements(nb::module_& module) {
  define<2, own>(module, "own");
  define<2, own_result>(module, "own_result");
  define<2, duplicate>(module, "duplicate");
  define<2, keep_owned>(module, "keep");
  define<3, keep_result>(module, "keep_result");
  define<1, measure>(module, "measure");
}

}  // namespace headrace
