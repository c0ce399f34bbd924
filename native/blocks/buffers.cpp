// A base class whose buffer is that of its method `_memory`. Python 3.11 has no `__buffer__`.
#include "common/arrays.h"

namespace headrace {
namespace {

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  PyObject* memory = PyObject_CallMethod(self, "_memory", nullptr);
  if (!memory) return -1;
  const int status = PyObject_GetBuffer(memory, view, flags);
  Py_DECREF(memory);
  return status;
}

}  // namespace

void bind_buffers(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};
  static PyType_Spec spec = {"headrace._core.data._native.Exporter", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw nb::python_error();
  module.attr("Exporter") = nb::steal(type);
}

}  // namespace headrace
