// How Python calls the shortcuts of tensor.h.
#include "tensors/tensor.h"

#include <structmember.h>  // After Python.h.

namespace headrace::tensors {
namespace {

// Lives as long as the process.
struct Entry {
  PyMethodDef method;
  Kernel kernel;
  Py_ssize_t count;
  std::array<const char*, 5> parameters;
};

const Entry& entry_of(PyObject* capsule) {
  return *static_cast<const Entry*>(PyCapsule_GetPointer(capsule, nullptr));
}

PyObject* run(Kernel kernel, Arguments arguments) {
  try {
    if (nb::object result = kernel(arguments); result.is_valid()) return result.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
  Py_RETURN_NONE;
}

PyObject* call_function(PyObject* self, Arguments arguments, Py_ssize_t count) {
  const Entry& entry = entry_of(self);
  if (count == entry.count && layer.tensor) return run(entry.kernel, arguments);
  return PyErr_Format(PyExc_TypeError, "expected %zd arguments, after meet_tensors", entry.count);
}

PyObject* call_shortcut(PyObject* self, Arguments arguments, Py_ssize_t count) {
  if (count != 2 || !PyTuple_CheckExact(arguments[0]) || !PyDict_CheckExact(arguments[1]) ||
      !layer.tensor) {
    return PyErr_Format(PyExc_TypeError, "expected args and kwargs, after meet_tensors");
  }
  const Entry& entry = entry_of(self);
  std::array<PyObject*, 5> given{};
  if (PyTuple_GET_SIZE(arguments[0]) > entry.count) Py_RETURN_NONE;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arguments[0]); ++i) {
    given[i] = PyTuple_GET_ITEM(arguments[0], i);
  }
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_Next(arguments[1], &at, &key, &value);) {
    const auto is_named = [key](const char* name) {
      return PyUnicode_Check(key) && PyUnicode_CompareWithASCIIString(key, name) == 0;
    };
    const auto first = entry.parameters.begin();
    const Py_ssize_t place = std::find_if(first, first + entry.count, is_named) - first;
    if (place < entry.count && !given[place]) {
      given[place] = value;
    } else if (!is_named("name")) {
      Py_RETURN_NONE;
    }
  }
  return run(entry.kernel, given.data());
}

nb::object function_of(const Shortcut& shortcut, Py_ssize_t count, decltype(call_function)* call) {
  const auto pointer = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call));
  Entry* const entry = new Entry{{shortcut.name, pointer, METH_FASTCALL, nullptr},
                                 shortcut.kernel,
                                 count,
                                 shortcut.parameters};
  const nb::object self = checked(PyCapsule_New(entry, nullptr, nullptr));
  return checked(PyCFunction_New(&entry->method, self.ptr()));
}

void meet_tensors(nb::type_object tensor, nb::type_object dtype, nb::object row) {
  const nb::object slot = tensor.attr("_value");
  if (Py_TYPE(slot.ptr()) != &PyMemberDescr_Type) throw nb::type_error("expected a slot _value");
  layer = {reinterpret_cast<PyTypeObject*>(tensor.release().ptr()),
           reinterpret_cast<PyTypeObject*>(dtype.release().ptr()),
           reinterpret_cast<PyMemberDescrObject*>(slot.ptr())->d_member->offset,
           row.release().ptr()};
}

}  // namespace

void add_shortcut(nb::dict table, const Shortcut& shortcut) {
  const auto& names = shortcut.parameters;
  const Py_ssize_t count = std::find(names.begin(), names.end(), nullptr) - names.begin();
  table[shortcut.name] = function_of(shortcut, count, call_shortcut);
}

void add_function(nb::module_& module, const char* name, Kernel kernel, int count) {
  module.attr(name) = function_of({name, kernel, {}}, count, call_function);
}

}  // namespace headrace::tensors

namespace headrace {

void bind_tensors(nb::module_& module) {
  nb::dict table;
  tensors::add_arithmetic(module, table);
  tensors::add_making(table);
  tensors::add_moving(table);
  tensors::add_nests(module);
  module.attr("SHORTCUTS") = table;
  module.def("meet_tensors", tensors::meet_tensors);
}

}  // namespace headrace
