#define HEADRACE_IMPORTS_NUMPY
#include "common/arrays.h"

namespace headrace {
void bind_buffers(nb::module_&);
void bind_csv(nb::module_&);
void bind_elements(nb::module_&);
void bind_example(nb::module_&);
void bind_image(nb::module_&);
void bind_records(nb::module_&);
void bind_order(nb::module_&);
void bind_packed_text(nb::module_&);
void bind_pool(nb::module_&);
void bind_rows(nb::module_&);
void bind_small_files(nb::module_&);
void bind_spans(nb::module_&);
void bind_tally(nb::module_&);
void bind_tar(nb::module_&);
void bind_tensors(nb::module_&);
void bind_text(nb::module_&);
}  // namespace headrace

NB_MODULE(_native, module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::set_leak_warnings(false);  // Daemon threads may still hold a parser at exit.
  headrace::bind_buffers(module);
  headrace::bind_csv(module);
  headrace::bind_elements(module);
  headrace::bind_example(module);
  headrace::bind_image(module);
  headrace::bind_records(module);
  headrace::bind_order(module);
  headrace::bind_packed_text(module);
  headrace::bind_pool(module);
  headrace::bind_rows(module);
  headrace::bind_small_files(module);
  headrace::bind_spans(module);
  headrace::bind_tally(module);
  headrace::bind_tar(module);
  headrace::bind_tensors(module);
  headrace::bind_text(module);
}
