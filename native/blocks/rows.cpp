// Moving rows of many columns in one call: gather, exchange with a buffer, slice, join and stack.
#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "common/arrays.h"
#include "common/parallel.h"

namespace headrace {
namespace {

// Calls `body` with a compile-time width where that turns memcpy into one move.
template <class Body>
void with_width(size_t bytes, Body body) {
  switch (bytes) {
    case 1:
      return body(std::integral_constant<size_t, 1>{});
    case 2:
      return body(std::integral_constant<size_t, 2>{});
    case 4:
      return body(std::integral_constant<size_t, 4>{});
    case 8:
      return body(std::integral_constant<size_t, 8>{});
    case 16:
      return body(std::integral_constant<size_t, 16>{});
    default:
      return body(bytes);
  }
}

// The size of one row if its items lie side by side, else -1. Rows may be any distance apart.
int64_t contiguous_row_bytes(PyArrayObject* array) {
  int64_t bytes = PyArray_ITEMSIZE(array);
  for (int axis = PyArray_NDIM(array) - 1; axis > 0; --axis) {
    if (PyArray_DIM(array, axis) > 1 && PyArray_STRIDE(array, axis) != bytes) return -1;
    bytes *= PyArray_DIM(array, axis);
  }
  return bytes;
}

struct Move {
  char* table;  // Indexed by position.
  int64_t table_stride;
  char* block;  // Visited in order.
  size_t row_bytes;
};

void copy_rows(const Move& move, const Indices& positions, int64_t first, int64_t end) {
  constexpr int64_t kAhead = 4;
  with_width(move.row_bytes, [move, positions, first, end](auto width) {
    for (int64_t i = first; i < end; ++i) {
      if (width > 8 && i + kAhead < end) {
        prefetch(move.table + positions[i + kAhead] * move.table_stride, width);
      }
      std::memcpy(move.block + i * width, move.table + positions[i] * move.table_stride, width);
    }
  });
}

// Arrays inside an object array are mutable, so the caller gets its own.
void copy_inner_arrays(nb::handle objects) {
  PyObject** items = data_of<PyObject*>(objects);
  for (npy_intp i = 0, size = PyArray_SIZE(as_array(objects)); i < size; ++i) {
    if (items[i] && PyArray_CheckExact(items[i])) {
      nb::object copy = checked(PyArray_NewCopy(as_array(items[i]), NPY_CORDER));
      Py_SETREF(items[i], copy.release().ptr());
    }
  }
}

nb::object take_by_indexing(nb::handle column, nb::handle positions) {
  nb::object taken = column[positions];
  if (!PyArray_Check(taken.ptr())) return taken;
  taken = checked(reinterpret_cast<PyObject*>(PyArray_GETCONTIGUOUS(as_array(taken))));
  if (PyArray_TYPE(as_array(taken)) == NPY_OBJECT) copy_inner_arrays(taken);
  return taken;
}

// [column[positions] for column in columns], as new C-contiguous arrays.
nb::list take(nb::list columns, nb::handle positions_array, int64_t most_threads) {
  constexpr double kBytesForAThread = 2 << 20;  // Far longer to copy than a thread takes to start.
  const Indices positions(positions_array);
  nb::list result;
  std::vector<Move> moves;
  double bytes = 0;
  int64_t checked_length = -1;
  for (nb::handle column : columns) {
    PyArrayObject* array = PyArray_Check(column.ptr()) ? as_array(column) : nullptr;
    const bool fast = array && PyArray_NDIM(array) > 0 && is_plain_data(array);
    const int64_t row_bytes = fast ? contiguous_row_bytes(array) : -1;
    if (row_bytes < 0) {
      result.append(take_by_indexing(column, positions_array));
      continue;
    }
    if (PyArray_DIM(array, 0) != checked_length) {
      checked_length = PyArray_DIM(array, 0);
      positions.require_below(checked_length);
    }
    nb::object taken = new_rows(array, 1, positions.size);
    moves.push_back(
        {PyArray_BYTES(array), PyArray_STRIDE(array, 0), data_of<char>(taken), size_t(row_bytes)});
    bytes += double(row_bytes) * double(positions.size);
    result.append(taken);
  }
  ReleaseGil unlocked(bytes);
  const auto copy = [&](int64_t first, int64_t end) {
    for (const Move& move : moves) copy_rows(move, positions, first, end);
  };
  in_parallel(positions.size, std::min(most_threads, int64_t(bytes / kBytesForAThread)), copy);
  return result;
}

template <bool kPrefetches>
void swap_rows(const Move& move, const Indices& slots, int64_t first, int64_t end) {
  with_width(move.row_bytes, [move, slots, first, end](auto width) {
    char spare[256];
    for (int64_t i = first; i < end; ++i) {
      if (kPrefetches && i + 16 < end) {
        prefetch(move.table + slots[i + 16] * move.table_stride, width);
      }
      char* held = move.table + slots[i] * move.table_stride;
      char* arriving = move.block + i * width;
      for (size_t at = 0; at < width; at += sizeof spare) {
        const size_t part = std::min<size_t>(width - at, sizeof spare);
        std::memcpy(spare, held + at, part);
        std::memcpy(held + at, arriving + at, part);
        std::memcpy(arriving + at, spare, part);
      }
    }
  });
}

// For columns that are fields of one array of records: a few records at a time, which stay in the
// cache from the first field to the last.
void swap_fields(const std::vector<Move>& fields, const Indices& slots) {
  if (fields.empty()) return;
  const int64_t stride = fields[0].table_stride;
  const int64_t run = std::clamp<int64_t>(16384 / std::max<int64_t>(stride, 1), 16, 64);
  for (int64_t first = 0; first < slots.size; first += run) {
    const int64_t end = std::min(first + run, slots.size);
    for (int64_t i = first; i < end; ++i) prefetch(fields[0].table + slots[i] * stride, stride);
    for (const Move& move : fields) swap_rows<false>(move, slots, first, end);
  }
}

// Whether two lists of columns hold arrays of the same dtypes and row shapes, pair by pair.
bool same_arrays(nb::list first, nb::list second) {
  if (first.size() != second.size()) return false;
  for (size_t i = 0; i < first.size(); ++i) {
    nb::handle a = first[i], b = second[i];
    if (!PyArray_Check(a.ptr()) || !PyArray_Check(b.ptr())) return false;
    if (!have_same_rows(as_array(a), as_array(b), 1)) return false;
  }
  return true;
}

// For each i in turn, swaps buffer[slots[i]] with block[i], in place, in every pair of columns.
// A buffer's column of single numbers may be a field of an array of records.
void exchange(nb::list buffers, nb::list blocks, nb::handle slots_array) {
  const Indices slots(slots_array);
  if (!same_arrays(buffers, blocks)) throw nb::value_error("the columns differ");
  std::vector<Move> plain, fields, with_references;
  double bytes = 0;
  int64_t checked_length = -1;
  for (size_t i = 0; i < buffers.size(); ++i) {
    PyArrayObject *buffer = as_array(buffers[i]), *block = as_array(blocks[i]);
    const bool is_whole = PyArray_IS_C_CONTIGUOUS(buffer);
    const bool is_field = !is_whole && PyArray_NDIM(buffer) == 1 && is_plain_data(buffer);
    if (!(is_whole || is_field) || !PyArray_IS_C_CONTIGUOUS(block) ||
        !PyArray_ISWRITEABLE(buffer) || !PyArray_ISWRITEABLE(block)) {
      throw nb::value_error("the columns must be contiguous and writable");
    }
    if (PyArray_DIM(block, 0) != slots.size) throw nb::value_error("expected one slot a row");
    if (slots.size == 0) continue;
    if (PyArray_DIM(buffer, 0) != checked_length) {
      checked_length = PyArray_DIM(buffer, 0);
      slots.require_below(checked_length);
    }
    const int64_t row_bytes = PyArray_NBYTES(block) / slots.size;
    const int64_t stride = is_field ? PyArray_STRIDE(buffer, 0) : row_bytes;
    (is_field ? fields : is_plain_data(block) ? plain : with_references)
        .push_back({PyArray_BYTES(buffer), stride, PyArray_BYTES(block), size_t(row_bytes)});
    bytes += double(PyArray_NBYTES(block));
  }
  for (const Move& move : with_references) swap_rows<true>(move, slots, 0, slots.size);
  ReleaseGil unlocked(bytes);
  for (const Move& move : plain) swap_rows<true>(move, slots, 0, slots.size);
  swap_fields(fields, slots);
}

// The same for lists of objects. Returns those displaced, and leaves `arriving` as it was.
nb::object exchange_items(nb::list held, nb::list arriving, nb::handle slots_array) {
  const Indices slots(slots_array);
  const nb::object leaving = checked(PySequence_List(arriving.ptr()));
  if (PyList_GET_SIZE(leaving.ptr()) != slots.size)
    throw nb::value_error("expected one slot a row");
  const nb::ft_object_guard locked(held);
  slots.require_below(held.size());
  PyObject **buffer = PySequence_Fast_ITEMS(held.ptr()),
           **block = PySequence_Fast_ITEMS(leaving.ptr());
  for (int64_t i = 0; i < slots.size; ++i) std::swap(buffer[slots[i]], block[i]);
  return leaving;
}

// [column[start:stop] for column in columns], three times as quick as through NumPy's indexing.
nb::list slice(nb::list columns, int64_t start, int64_t stop) {
  nb::list result;
  for (nb::handle column : columns) {
    PyArrayObject* array = PyArray_CheckExact(column.ptr()) ? as_array(column) : nullptr;
    if (!array || PyArray_NDIM(array) == 0 || start < 0 || stop < start ||
        stop > PyArray_DIM(array, 0)) {
      result.append(column[nb::slice(start, stop)]);
      continue;
    }
    result.append(view_of_rows(array, start, stop));
  }
  return result;
}

// list(column), without the IndexError that ends an array's iterator: that costs microseconds.
nb::object items_of(nb::handle column) {
  if (!PyArray_CheckExact(column.ptr()) || PyArray_NDIM(as_array(column)) == 0) {
    return checked(PySequence_List(column.ptr()));
  }
  const Py_ssize_t rows = PyArray_DIM(as_array(column), 0);
  nb::object items = checked(PyList_New(rows));
  for (Py_ssize_t row = 0; row < rows; ++row) {
    PyList_SET_ITEM(items.ptr(), row,
                    checked(PySequence_GetItem(column.ptr(), row)).release().ptr());
  }
  return items;
}

// list(zip(*columns)), for columns of `rows` rows.
nb::list transpose(nb::list columns, Py_ssize_t rows) {
  std::vector<nb::object> lists;
  for (nb::handle column : columns) {
    lists.push_back(items_of(column));
    if (PyList_GET_SIZE(lists.back().ptr()) != rows)
      throw nb::value_error("the columns differ in length");
  }
  nb::list result;
  for (Py_ssize_t row = 0; row < rows; ++row) {
    nb::object tuple = checked(PyTuple_New(lists.size()));
    for (size_t i = 0; i < lists.size(); ++i) {
      PyTuple_SET_ITEM(tuple.ptr(), i, Py_NewRef(PyList_GET_ITEM(lists[i].ptr(), row)));
    }
    result.append(tuple);
  }
  return result;
}

// For each key, a tuple of its values, if all rows are dicts with the same keys; otherwise None.
nb::object transpose_dicts(nb::tuple rows) {
  if (rows.size() == 0) return nb::none();
  for (nb::handle row : rows) {
    if (!PyDict_CheckExact(row.ptr())) return nb::none();
    if (PyDict_GET_SIZE(row.ptr()) != PyDict_GET_SIZE(rows[0].ptr())) return nb::none();
  }
  nb::dict columns;
  for (nb::handle key : checked(PyDict_Keys(rows[0].ptr()))) {
    const nb::object values = checked(PyTuple_New(rows.size()));
    for (size_t row = 0; row < rows.size(); ++row) {
      const nb::ft_object_guard locked(rows[row]);
      PyObject* value = PyDict_GetItemWithError(rows[row].ptr(), key.ptr());
      if (!value && PyErr_Occurred()) throw nb::python_error();
      if (!value) return nb::none();
      PyTuple_SET_ITEM(values.ptr(), row, Py_NewRef(value));
    }
    columns[key] = values;
  }
  return std::move(columns);
}

// np.concatenate for contiguous arrays of plain data or objects with equal rows; otherwise None.
nb::object join(nb::tuple parts) {
  if (parts.size() == 0 || !PyArray_CheckExact(nb::handle(parts[0]).ptr())) return nb::none();
  PyArrayObject* first = as_array(parts[0]);
  const bool has_objects = PyArray_TYPE(first) == NPY_OBJECT;
  if (!has_objects && !is_plain_data(first)) return nb::none();
  int64_t rows = 0;
  std::vector<std::pair<const char*, size_t>> pieces;
  for (nb::handle part : parts) {
    PyArrayObject* array = as_array(part);
    if (!PyArray_IS_C_CONTIGUOUS(array) || !have_same_rows(first, array, 1)) return nb::none();
    if (PyArray_DIM(array, 0) > INT64_MAX - rows) throw nb::value_error("too many rows");
    rows += PyArray_DIM(array, 0);
    pieces.emplace_back(PyArray_BYTES(array), PyArray_NBYTES(array));
  }
  nb::object result = new_rows(first, 1, rows);
  {
    char* out = data_of<char>(result);
    ReleaseGil unlocked(has_objects ? 0 : double(PyArray_NBYTES(as_array(result))));
    for (const auto& [data, bytes] : pieces) out = std::copy_n(data, bytes, out);
  }
  if (has_objects) {
    std::for_each_n(data_of<PyObject*>(result), PyArray_SIZE(as_array(result)),
                    [](PyObject* item) { Py_XINCREF(item); });
  }
  return result;
}

nb::object stack_arrays(const nb::tuple& items) {
  PyArrayObject* first = as_array(items[0]);
  if (!is_plain_data(first)) return nb::none();
  std::vector<const char*> sources;
  for (nb::handle item : items) {
    if (!PyArray_CheckExact(item.ptr())) return nb::none();
    PyArrayObject* array = as_array(item);
    if (!PyArray_IS_C_CONTIGUOUS(array) || !have_same_rows(first, array, 0)) return nb::none();
    sources.push_back(PyArray_BYTES(array));
  }
  nb::object result = new_rows(first, 0, int64_t(sources.size()));
  char* out = data_of<char>(result);
  const size_t bytes = PyArray_NBYTES(first);
  ReleaseGil unlocked(double(bytes) * double(sources.size()));
  for (size_t i = 0; i < sources.size(); ++i) std::memcpy(out + i * bytes, sources[i], bytes);
  return result;
}

bool have_one_type(const nb::tuple& items) {
  for (nb::handle item : items) {
    if (!item.type().is(items[0].type())) return false;
  }
  return true;
}

nb::object stack_numbers(const nb::tuple& items) {
  nb::object dtype = checked(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(items[0].ptr())));
  nb::object result =
      new_vector(items.size(), reinterpret_cast<PyArray_Descr*>(dtype.ptr())->type_num);
  char* out = data_of<char>(result);
  const size_t bytes = PyArray_ITEMSIZE(as_array(result));
  for (nb::handle item : items) {
    PyArray_ScalarAsCtype(item.ptr(), out);
    out += bytes;
  }
  return result;
}

nb::object stack_strings(const nb::tuple& items) {
  nb::object result = new_vector(items.size(), NPY_OBJECT);
  PyObject** out = data_of<PyObject*>(result);
  for (nb::handle item : items) *out++ = item.inc_ref().ptr();
  return result;
}

// One array from arrays, numbers or strings that agree in type and shape; otherwise None.
nb::object stack(nb::tuple items) {
  if (items.size() == 0) return nb::none();
  PyObject* first = items[0].ptr();
  if (PyArray_CheckExact(first)) return stack_arrays(items);
  if (!have_one_type(items)) return nb::none();
  if (PyUnicode_CheckExact(first) || PyBytes_CheckExact(first)) return stack_strings(items);
  const bool is_number = PyArray_IsScalar(first, Number) && !PyArray_IsScalar(first, Timedelta);
  return is_number || PyArray_IsScalar(first, Bool) ? stack_numbers(items) : nb::none();
}

}  // namespace

void bind_rows(nb::module_& module) {
  module.def("take", take, nb::arg(), nb::arg(), nb::arg() = 1);
  module.def("same_arrays", same_arrays);
  module.def("exchange", exchange);
  module.def("exchange_items", exchange_items);
  module.def("transpose_dicts", transpose_dicts);
  module.def("slice", slice);
  module.def("items_of", items_of);
  module.def("transpose", transpose);
  module.def("join", join);
  module.def("stack", stack);
}

}  // namespace headrace
