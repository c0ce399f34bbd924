// Python strings from packed cells.
#include "csv/packed_text.h"

#include <vector>

#include "common/arrays.h"

namespace headrace::csv {
namespace {

constexpr int64_t kRun = 4096;  // Rows at a time, so that their table stays in the nearest cache.

// Finds most of the cells that equal an earlier one. A branch on that would be a toss of a coin.
struct Repeats {
  struct Pair {
    uint16_t row, first;
  };
  std::vector<uint16_t> new_rows;
  std::vector<Pair> repeated;

  Repeats(const Packed* cells, int64_t rows) : new_rows(rows), repeated(rows) {
    int bits = 4;
    while (int64_t{1} << bits < 4 * rows) ++bits;
    std::vector<uint16_t> firsts(size_t{1} << bits);  // Unused places lead to row 0, which is new.
    int64_t count = 1;
    for (uint16_t row = 1; row < rows; ++row) {
      uint16_t& place = firsts[cells[row].hash() >> (64 - bits)];
      const uint16_t first = place, is_new = !(cells[first] == cells[row]);
      place = first + (row - first) * is_new;
      new_rows[count] = row;
      repeated[row - count] = {row, first};
      count += is_new;
    }
    new_rows.resize(count);
    repeated.resize(rows - count);
  }
};

nb::object string_of(const Packed& cell, bool is_text) {
  const size_t size = cell.size();
  if (size > Packed::kLongest || (is_text && !cell.is_ascii())) {
    throw nb::value_error("a cell is not packed text");
  }
  if (!is_text) return checked(PyBytes_FromStringAndSize(cell.data(), size));
  if (size < 2) return checked(PyUnicode_FromStringAndSize(cell.data(), size));
  nb::object value = checked(PyUnicode_New(size, 127));
  std::memcpy(PyUnicode_1BYTE_DATA(value.ptr()), cell.data(), size);
  return value;
}

// An object array of str or bytes, with `fill` for missing cells. Equal cells mostly share one.
nb::object unpack_text(nb::handle cells_array, bool is_text, nb::handle fill) {
  PyArrayObject* array = as_array(cells_array);
  if (PyArray_TYPE(array) != NPY_UINT64 || !PyArray_ISCARRAY_RO(array) ||
      PyArray_NDIM(array) != 2 || PyArray_DIM(array, 1) != 2) {
    throw nb::type_error("expected two contiguous words for each cell");
  }
  const int64_t rows = PyArray_DIM(array, 0);
  nb::object result = new_vector(rows, NPY_OBJECT);

  for (int64_t start = 0; start < rows; start += kRun) {
    const Packed* const cells = data_of<const Packed>(cells_array) + start;
    PyObject** const out = data_of<PyObject*>(result) + start;
    const Repeats found(cells, std::min(rows - start, kRun));
    for (const uint16_t row : found.new_rows) {
      const bool is_missing = cells[row].size() == Packed::kMissing;
      out[row] = (is_missing ? nb::borrow(fill) : string_of(cells[row], is_text)).release().ptr();
    }
    for (const auto& [row, first] : found.repeated) out[row] = Py_NewRef(out[first]);
  }
  return result;
}

}  // namespace
}  // namespace headrace::csv

namespace headrace {

void bind_packed_text(nb::module_& module) { module.def("unpack_text", csv::unpack_text); }

}  // namespace headrace
