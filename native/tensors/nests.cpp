// Putting tensors in place of an element's arrays, and the reverse. This happens for every row.
#include "tensors/tensor.h"

namespace headrace::tensors {
namespace {

// Tuples and dicts are rebuilt. `leaf` may decline the rest, which then goes to `other`.
template <class Leaf>
nb::object mapped(PyObject* value, PyObject* other, const Leaf& leaf) {
  if (nb::object result = leaf(value); result.is_valid()) return result;
  if (!PyTuple_CheckExact(value) && !PyDict_CheckExact(value)) {
    return checked(PyObject_CallOneArg(other, value));
  }
  if (Py_EnterRecursiveCall(" in a nest of tensors")) throw nb::python_error();
  struct Depth {
    ~Depth() { Py_LeaveRecursiveCall(); }
  } const depth;
  if (PyTuple_CheckExact(value)) {
    nb::object parts = checked(PyTuple_New(PyTuple_GET_SIZE(value)));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); ++i) {
      nb::object part = mapped(PyTuple_GET_ITEM(value, i), other, leaf);
      PyTuple_SET_ITEM(parts.ptr(), i, part.release().ptr());
    }
    return parts;
  }
  nb::object parts = checked(PyDict_Copy(value));
  PyObject *key, *part;
  for (Py_ssize_t at = 0; PyDict_Next(parts.ptr(), &at, &key, &part);) {
    if (PyDict_SetItem(parts.ptr(), key, mapped(part, other, leaf).ptr())) throw nb::python_error();
  }
  return parts;
}

// Other text has to be encoded, or refused.
bool holds_bytes(PyArrayObject* array) {
  if (PyArray_TYPE(array) != NPY_OBJECT || !PyArray_ISCARRAY_RO(array)) return false;
  PyObject** const items = static_cast<PyObject**>(PyArray_DATA(array));
  return std::all_of(items, items + PyArray_SIZE(array),
                     [](PyObject* item) { return item && PyBytes_CheckExact(item); });
}

nb::object wrapped(PyObject* value) {
  if (PyBytes_CheckExact(value)) {
    nb::object array = checked(PyArray_SimpleNew(0, nullptr, NPY_OBJECT));
    Py_XSETREF(*data_of<PyObject*>(array), Py_NewRef(value));
    return tensor_of(std::move(array));
  }
  const bool is_ready = PyArray_CheckExact(value)
                            ? PyArray_ISNUMBER(as_array(value)) || holds_bytes(as_array(value))
                            : !PyTuple_CheckExact(value) && !PyDict_CheckExact(value) &&
                                  PyArray_IsScalar(value, Number);
  return is_ready ? tensor_of(nb::borrow(value)) : declined();
}

// An array with no axes becomes its item.
nb::object unwrapped(PyObject* tensor) {
  PyObject* const value = value_of(tensor);
  if (!value) return declined();
  if (!PyArray_Check(value)) return nb::borrow(value);
  return checked(PyArray_Return(as_array(Py_NewRef(value))));
}

nb::object wrap(Arguments given) { return mapped(given[0], given[1], wrapped); }
nb::object unwrap(Arguments given) { return mapped(given[0], given[1], unwrapped); }

}  // namespace

void add_nests(nb::module_& module) {
  add_function(module, "wrap_tensors", wrap, 2);
  add_function(module, "unwrap_tensors", unwrap, 2);
}

}  // namespace headrace::tensors
