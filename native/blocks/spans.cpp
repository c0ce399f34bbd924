// Copying runs of rows, for ragged gather, padding and shuffle buffers.
#include <cstring>

#include "common/byte_spans.h"

namespace headrace {
namespace {

constexpr int64_t kAhead = 4;  // How many spans before its turn one is prefetched.

PyArrayObject* rows_of(nb::handle value) {
  if (PyArray_NDIM(as_array(value)) == 0) throw nb::type_error("expected an array of rows");
  return as_array(value);
}

void require_inside(const Indices& starts, const Indices& lengths, int64_t rows) {
  if (starts.size != lengths.size) throw nb::value_error("expected one start for each length");
  for (int64_t i = 0; i < starts.size; ++i) {
    if (starts[i] < 0 || lengths[i] < 0 || starts[i] > rows - lengths[i]) {
      throw nb::index_error("a span is out of range");
    }
  }
}

// Copies runs of rows between arrays of one kind.
class RowCopier {
 public:
  RowCopier(PyArrayObject* target, PyArrayObject* source)
      : target_(target),
        source_(source),
        are_alike_(have_same_rows(source, target, 1) && PyArray_IS_C_CONTIGUOUS(source) &&
                   PyArray_ISCARRAY(target)),
        is_plain_(are_alike_ && is_plain_data(source)),
        row_bytes_(PyArray_NBYTES(source) / std::max<int64_t>(PyArray_DIM(source, 0), 1)) {}

  bool needs_gil() const { return !is_plain_; }
  int64_t row_bytes() const { return row_bytes_; }

  HEADRACE_INLINE void expect(int64_t from, int64_t rows) const {
    if (is_plain_) prefetch(PyArray_BYTES(source_) + from * row_bytes_, rows * row_bytes_);
  }

  void copy(int64_t to, int64_t from, int64_t rows) const {
    if (is_plain_) {
      std::memmove(PyArray_BYTES(target_) + to * row_bytes_,
                   PyArray_BYTES(source_) + from * row_bytes_, rows * row_bytes_);
    } else if (are_alike_ && PyArray_TYPE(source_) == NPY_OBJECT) {
      const int64_t width = row_bytes_ / sizeof(PyObject*);
      PyObject** out = static_cast<PyObject**>(PyArray_DATA(target_)) + to * width;
      PyObject** in = static_cast<PyObject**>(PyArray_DATA(source_)) + from * width;
      for (int64_t i = 0; i < rows * width; ++i) Py_XSETREF(out[i], Py_XNewRef(in[i]));
    } else if (PyArray_CopyInto(as_array(view_of_rows(target_, to, to + rows)),
                                as_array(view_of_rows(source_, from, from + rows))) < 0) {
      throw nb::python_error();
    }
  }

  void copy_all(const int64_t* to, const Indices& from, const Indices& lengths) const {
    double rows = 0;
    for (int64_t i = 0; i < lengths.size; ++i) rows += double(lengths[i]);
    ReleaseGil unlocked(needs_gil() ? 0 : rows * double(row_bytes_));
    for (int64_t i = 0; i < lengths.size; ++i) {
      if (i + kAhead < lengths.size) expect(from[i + kAhead], lengths[i + kAhead]);
      copy(to[i], from[i], lengths[i]);
    }
  }

 private:
  PyArrayObject *const target_, *const source_;
  const bool are_alike_, is_plain_;
  const int64_t row_bytes_;
};

// target[to[i]:][:lengths[i]] = source[from[i]:][:lengths[i]] for every i. Returns false, having
// done nothing, for arrays that are not contiguous plain data.
bool copy_spans(nb::handle source_array, nb::handle from_array, nb::handle target_array,
                nb::handle to_array, nb::handle lengths_array) {
  PyArrayObject *source = rows_of(source_array), *target = rows_of(target_array);
  const Indices from(from_array), to(to_array), lengths(lengths_array);
  const RowCopier copier(target, source);
  if (copier.needs_gil()) return false;
  require_inside(from, lengths, PyArray_DIM(source, 0));
  require_inside(to, lengths, PyArray_DIM(target, 0));
  copier.copy_all(to.data, from, lengths);
  return true;
}

// The spans one after the other in a new array, and their offsets in it. None for an array that is
// not contiguous plain data, or holds strings.
nb::object pack_spans(nb::handle values_array, nb::handle starts_array, nb::handle lengths_array) {
  PyArrayObject* values = rows_of(values_array);
  if (!is_plain_data(values) || !PyArray_IS_C_CONTIGUOUS(values) || PyArray_ISSTRING(values)) {
    return nb::none();
  }
  const Indices starts(starts_array), lengths(lengths_array);
  require_inside(starts, lengths, PyArray_DIM(values, 0));
  const nb::object offsets_array = new_vector(starts.size + 1);
  int64_t* const offsets = data_of<int64_t>(offsets_array);
  offsets[0] = 0;
  for (int64_t i = 0; i < starts.size; ++i) {
    if (lengths[i] > INT64_MAX - offsets[i]) throw nb::value_error("the spans are too long");
    offsets[i + 1] = offsets[i] + lengths[i];
  }
  const nb::object packed = new_rows(values, 1, offsets[starts.size]);
  RowCopier(as_array(packed), values).copy_all(offsets, starts, lengths);
  return nb::make_tuple(packed, offsets_array);
}

// For each i in turn, puts arriving span i in the place of the buffer's span `slots[i]`: where that
// lay if it ends within the slot's limit, and else at `free`. Returns the values and offsets of the
// spans displaced, and the new `free`.
nb::tuple exchange_spans(nb::handle buffer_array, nb::handle starts_array, nb::handle stops_array,
                         nb::handle limits_array, int64_t free, nb::handle slots_array,
                         nb::handle arriving_array, nb::handle from_array,
                         nb::handle lengths_array) {
  PyArrayObject *buffer = rows_of(buffer_array), *arriving = rows_of(arriving_array);
  const Indices slots(slots_array), from(from_array), lengths(lengths_array);
  const int64_t held = Indices(starts_array).size;
  if (slots.size != from.size || free < 0 || Indices(stops_array).size != held ||
      Indices(limits_array).size != held) {
    throw nb::value_error("expected one slot a span, and a stop and a limit for each start");
  }
  slots.require_below(held);
  require_inside(from, lengths, PyArray_DIM(arriving, 0));
  int64_t* const starts = data_of<int64_t>(starts_array);
  int64_t* const stops = data_of<int64_t>(stops_array);
  int64_t* const limits = data_of<int64_t>(limits_array);

  std::vector<int64_t> offsets{0}, old_starts(slots.size), new_starts(slots.size);
  for (int64_t i = 0; i < slots.size; ++i) {
    int64_t &start = starts[slots[i]], &stop = stops[slots[i]], &limit = limits[slots[i]];
    const int64_t room = PyArray_DIM(buffer, 0);
    if (start < 0 || stop < start || limit < stop || limit > room)
      throw nb::index_error("a span is out of range");
    old_starts[i] = start;
    offsets.push_back(offsets.back() + stop - start);
    if (lengths[i] > limit - start) {
      if (lengths[i] > room - free) throw nb::index_error("the buffer is full");
      start = free;
      limit = free += lengths[i];
    }
    new_starts[i] = start;
    stop = start + lengths[i];
  }

  const nb::object leaving = new_rows(buffer, 1, offsets.back());
  const RowCopier out(as_array(leaving), buffer), in(buffer, arriving);
  {
    ReleaseGil unlocked(out.needs_gil() || in.needs_gil() ? 0
                                                          : 2.0 * out.row_bytes() * offsets.back());
    for (int64_t i = 0; i < slots.size; ++i) {
      if (const int64_t next = i + kAhead; next < slots.size) {
        out.expect(old_starts[next], offsets[next + 1] - offsets[next]);
      }
      out.copy(offsets[i], old_starts[i], offsets[i + 1] - offsets[i]);
      in.copy(new_starts[i], from[i], lengths[i]);
    }
  }
  return nb::make_tuple(leaving, to_array(offsets), free);
}

// [values[start:][:length] for each span]
nb::list view_spans(nb::handle values_array, nb::handle starts_array, nb::handle lengths_array) {
  PyArrayObject* values = rows_of(values_array);
  const Indices starts(starts_array), lengths(lengths_array);
  require_inside(starts, lengths, PyArray_DIM(values, 0));
  nb::list views;
  for (int64_t i = 0; i < starts.size; ++i) {
    views.append(view_of_rows(values, starts[i], starts[i] + lengths[i]));
  }
  return views;
}

// target[starts[i]:][:lengths[i]] = values[i] for every i, in a vector of int32.
void fill_spans(nb::handle target_array, nb::handle starts_array, nb::handle lengths_array,
                nb::handle values_array) {
  PyArrayObject* target = as_array(target_array);
  const Indices starts(starts_array), lengths(lengths_array), values(values_array);
  if (PyArray_TYPE(target) != NPY_INT32 || !PyArray_ISCARRAY(target) ||
      values.size != starts.size) {
    throw nb::type_error("expected writable contiguous int32, and one value a span");
  }
  require_inside(starts, lengths, PyArray_SIZE(target));
  int32_t* const out = data_of<int32_t>(target_array);
  ReleaseGil unlocked(double(PyArray_NBYTES(target)));
  for (int64_t i = 0; i < starts.size; ++i) {
    std::fill_n(out + starts[i], lengths[i], int32_t(values[i]));
  }
}

// How often [ or { occurs in each span of bytes. The two differ in one bit.
nb::object count_openers(nb::handle values, nb::handle starts, nb::handle stops) {
  constexpr size_t kRun = 224;  // Whole vectors, and few enough bytes to be counted in one.
  std::vector<int64_t> counts;
  for (const std::string_view span : byte_spans(values, starts, stops)) {
    int64_t count = 0;
    for (size_t at = 0; at < span.size(); at += kRun) {
      uint8_t in_run = 0;
      for (const char byte : span.substr(at, kRun)) in_run += char(byte | 0x20) == '{';
      count += in_run;
    }
    counts.push_back(count);
  }
  return to_array(counts);
}

}  // namespace

void bind_spans(nb::module_& module) {
  module.def("copy_spans", copy_spans);
  module.def("pack_spans", pack_spans);
  module.def("exchange_spans", exchange_spans);
  module.def("view_spans", view_spans);
  module.def("fill_spans", fill_spans);
  module.def("count_openers", count_openers);
}

}  // namespace headrace
