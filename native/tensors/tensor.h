// The values that `headrace.tensorflow`'s operations take and give, as their shortcuts see them.
//
// For a small tensor, checking arguments in Python takes far longer than the work. A shortcut takes
// only the usual case of an operation, and declines all else, every fault included. That is left to
// the Python function, which alone defines what the operation means.
#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "common/arrays.h"

namespace headrace::tensors {

// Larger work repays Python's checks, and NumPy releases the GIL for it.
constexpr double kMostBytes = 256 << 10;
constexpr int kMostAxes = 8;

// Python's side. It is set once, while `headrace.tensorflow` is imported.
struct Layer {
  PyTypeObject *tensor = nullptr, *dtype = nullptr;
  Py_ssize_t value_offset = 0;  // Of the slot `_value` in a tensor.
  PyObject* row = nullptr;      // That of draws.py.
};
inline Layer layer;

inline nb::object declined() { return {}; }

// After a call that failed. The Python function will meet such a fault too, and put it in words.
inline nb::object declined_after(PyObject* fault) {
  if (!PyErr_ExceptionMatches(fault)) throw nb::python_error();
  PyErr_Clear();
  return declined();
}

inline bool is_absent(PyObject* argument) { return !argument || argument == Py_None; }

// What a tensor holds, or null for any other object.
inline PyObject* value_of(PyObject* object) {
  if (!object || Py_TYPE(object) != layer.tensor) return nullptr;
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + layer.value_offset);
}

inline nb::object tensor_of(nb::object value) {
  nb::object tensor = checked(layer.tensor->tp_alloc(layer.tensor, 0));
  char* const slot = reinterpret_cast<char*>(tensor.ptr()) + layer.value_offset;
  *reinterpret_cast<PyObject**>(slot) = value.release().ptr();
  return tensor;
}

// Bytes for an item of one of the usual types, and otherwise 0.
inline npy_intp width_of(int type) {
  if (type == NPY_BOOL || type == NPY_UINT8) return 1;
  if (type == NPY_INT32 || type == NPY_FLOAT) return 4;
  return type == NPY_INT64 || type == NPY_DOUBLE ? 8 : 0;
}

inline bool is_index(int type) { return type == NPY_INT32 || type == NPY_INT64; }
inline bool is_floating(int type) { return type == NPY_FLOAT || type == NPY_DOUBLE; }

// Calls `work` with a zero of a usual type. A boolean counts as a byte.
template <class Work>
auto with_type(int type, const Work& work) {
  if (type == NPY_FLOAT) return work(float{});
  if (type == NPY_INT32) return work(int32_t{});
  if (type == NPY_INT64) return work(int64_t{});
  if (type == NPY_DOUBLE) return work(double{});
  return work(uint8_t{});
}

// The type that a `tf.DType` stands for, or `otherwise` if none is given. Any other is NPY_NOTYPE.
inline int type_of(PyObject* dtype, int otherwise = NPY_NOTYPE) {
  if (is_absent(dtype)) return otherwise;
  if (Py_TYPE(dtype) != layer.dtype) return NPY_NOTYPE;
  static PyObject* const name = PyUnicode_InternFromString("stored");
  const nb::object stored = checked(PyObject_GetAttr(dtype, name));
  if (!PyArray_DescrCheck(stored.ptr())) return NPY_NOTYPE;
  const int type = reinterpret_cast<PyArray_Descr*>(stored.ptr())->type_num;
  return width_of(type) ? type : NPY_NOTYPE;
}

// A shape, or other numbers for each axis.
struct Sizes {
  int rank = 0;
  npy_intp of[kMostAxes + 1] = {};

  npy_intp product(int first, int stop) const {
    npy_intp count = 1;
    for (int axis = first; axis < stop; ++axis) count *= of[axis];
    return count;
  }

  void insert(int axis, npy_intp size) {
    for (int later = rank++; later > axis; --later) of[later] = of[later - 1];
    of[axis] = size;
  }

  bool operator==(const Sizes& other) const {
    if (rank != other.rank) return false;
    for (int axis = 0; axis < rank; ++axis) {
      if (of[axis] != other.of[axis]) return false;
    }
    return true;
  }
  bool operator!=(const Sizes& other) const { return !(*this == other); }
};

// A borrowed tensor of a usual type, or a number of Python's that stands beside one.
class Numbers {
 public:
  int type = NPY_NOTYPE;
  Sizes shape;
  npy_intp size = 1;
  PyArrayObject* array = nullptr;  // Null for NumPy's scalars and Python's.

  Numbers() = default;

  explicit Numbers(PyObject* tensor) {
    PyObject* const value = value_of(tensor);
    if (!value) return;
    PyArray_CheckExact(value) ? read_array(reinterpret_cast<PyArrayObject*>(value))
                              : read_scalar(value);
  }

  // A tensor must have the type `wanted`, and a number of Python's takes it.
  Numbers(PyObject* object, int wanted) : Numbers(object) {
    if (object && PyLong_CheckExact(object)) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
      const bool fits = wanted == NPY_INT64 || (wanted == NPY_UINT8 ? number == uint8_t(number)
                                                                    : number == int32_t(number));
      if (!overflow && fits && wanted != NPY_BOOL && width_of(wanted)) hold(wanted, number);
    } else if (object && PyFloat_CheckExact(object)) {
      const double number = PyFloat_AS_DOUBLE(object);
      if (is_floating(wanted) && std::fabs(number) <= FLT_MAX) hold(wanted, number);
    }
    if (type != wanted) type = NPY_NOTYPE;
  }

  explicit operator bool() const { return type != NPY_NOTYPE; }
  int rank() const { return shape.rank; }
  npy_intp width() const { return width_of(type); }
  const char* bytes() const { return array ? PyArray_BYTES(array) : scalar_; }
  bool is_contiguous() const { return *this && (!array || PyArray_IS_C_CONTIGUOUS(array)); }

  // Whether `step` leads from each item to the next.
  bool is_even() const { return is_contiguous() || (*this && rank() == 1 && step() > 0); }
  npy_intp step() const { return rank() > 1 ? width() : rank() ? PyArray_STRIDE(array, 0) : 0; }

  // Of even numbers whose type `is_index`.
  int64_t index(npy_intp at) const {
    const char* const item = bytes() + at * step();
    return type == NPY_INT32 ? load<int32_t>(item) : load<int64_t>(item);
  }

 private:
  void read_array(PyArrayObject* given) {
    if (!width_of(PyArray_TYPE(given)) || !PyArray_ISBEHAVED_RO(given) ||
        PyArray_NDIM(given) > kMostAxes) {
      return;
    }
    array = given, type = PyArray_TYPE(given), shape.rank = PyArray_NDIM(given);
    for (int axis = 0; axis < shape.rank; ++axis) size *= shape.of[axis] = PyArray_DIM(given, axis);
  }

  void read_scalar(PyObject* value) {
    const PyTypeObject* const kind = Py_TYPE(value);
    if (kind == &PyInt32ArrType_Type) return hold(NPY_INT32, PyArrayScalar_VAL(value, Int32));
    if (kind == &PyFloatArrType_Type) return hold(NPY_FLOAT, PyArrayScalar_VAL(value, Float));
    if (kind == &PyInt64ArrType_Type) return hold(NPY_INT64, PyArrayScalar_VAL(value, Int64));
    if (kind == &PyBoolArrType_Type) return hold(NPY_BOOL, PyArrayScalar_VAL(value, Bool));
    if (kind == &PyDoubleArrType_Type) return hold(NPY_DOUBLE, PyArrayScalar_VAL(value, Double));
    if (kind == &PyUByteArrType_Type) return hold(NPY_UINT8, PyArrayScalar_VAL(value, UByte));
  }

  template <class T>
  void hold(int wanted, T number) {
    type = wanted;
    with_type(type, [&](auto item) {
      item = decltype(item)(number);
      std::memcpy(scalar_, &item, sizeof item);
    });
  }

  alignas(8) char scalar_[8] = {};
};

// One of Python's integers, or a scalar tensor of indices, if it fits 32 bits.
inline std::optional<npy_intp> integer_of(PyObject* object) {
  const Numbers number =
      object && PyLong_CheckExact(object) ? Numbers(object, NPY_INT32) : Numbers(object);
  if (!is_index(number.type) || number.rank()) return std::nullopt;
  const int64_t value = number.index(0);
  return value == int32_t(value) ? std::optional<npy_intp>(value) : std::nullopt;
}

// From 0, even if it counts from the end. It is `usual` if the argument was left out.
inline std::optional<int> axis_of(PyObject* object, int rank, std::optional<npy_intp> usual = {}) {
  const std::optional<npy_intp> axis = object ? integer_of(object) : usual;
  if (!axis || *axis < -rank || *axis >= rank) return std::nullopt;
  return int(*axis < 0 ? *axis + rank : *axis);
}

// The items of a list or tuple, where no other thread can change them; otherwise invalid.
inline nb::tuple items_of(PyObject* object) {
  const bool is_list = object && (PyList_CheckExact(object) || PyTuple_CheckExact(object));
  return nb::steal<nb::tuple>(is_list ? checked(PySequence_Tuple(object)).release() : nb::handle());
}

// A list or a vector of integers.
inline std::optional<Sizes> sizes_of(PyObject* object) {
  Sizes sizes;
  if (const nb::tuple items = items_of(object); items.is_valid()) {
    if (items.size() > kMostAxes) return std::nullopt;
    for (nb::handle item : items) {
      const std::optional<npy_intp> size = integer_of(item.ptr());
      if (!size) return std::nullopt;
      sizes.of[sizes.rank++] = *size;
    }
    return sizes;
  }
  const Numbers vector(object);
  if (!is_index(vector.type) || vector.rank() != 1 || vector.size > kMostAxes) return std::nullopt;
  for (; sizes.rank < vector.size; ++sizes.rank) sizes.of[sizes.rank] = vector.index(sizes.rank);
  return sizes;
}

// A new contiguous tensor, to be filled. It is false if it would be too large or have no items.
class Result {
 public:
  Result(int type, const Sizes& shape) : type_(type) {
    double bytes = double(width_of(type));
    for (int axis = 0; axis < shape.rank; ++axis) bytes *= std::max<npy_intp>(shape.of[axis], 0);
    if (bytes > kMostBytes || !bytes) return;
    bytes_ = size_t(bytes);
    if (shape.rank) array_ = checked(PyArray_SimpleNew(shape.rank, shape.of, type));
  }

  explicit operator bool() const { return bytes_; }
  PyArrayObject* array() const { return reinterpret_cast<PyArrayObject*>(array_.ptr()); }
  char* bytes() { return array_.is_valid() ? PyArray_BYTES(array()) : scalar_; }
  void clear() { std::memset(bytes(), 0, bytes_); }

  template <class T>
  T* items() {
    return reinterpret_cast<T*>(bytes());
  }

  nb::object tensor() {
    if (array_.is_valid()) return tensor_of(std::move(array_));
    PyArray_Descr* const dtype = PyArray_DescrFromType(type_);
    const nb::object owner = checked(reinterpret_cast<PyObject*>(dtype));
    return tensor_of(checked(PyArray_Scalar(scalar_, dtype, nullptr)));
  }

 private:
  int type_;
  size_t bytes_ = 0;
  nb::object array_;
  alignas(8) char scalar_[8] = {};
};

// Copies `count` runs of `bytes` each. The usual short ones need no call.
inline void copy_runs(char* out, npy_intp out_step, const char* in, npy_intp in_step,
                      npy_intp count, npy_intp bytes) {
  const auto copy = [=](auto length) {
    for (npy_intp i = 0; i < count; ++i) std::memcpy(out + i * out_step, in + i * in_step, length);
  };
  if (out_step == bytes && in_step == bytes) return void(std::memcpy(out, in, count * bytes));
  if (bytes == 1) return copy(std::integral_constant<size_t, 1>());
  if (bytes == 3) return copy(std::integral_constant<size_t, 3>());
  if (bytes == 4) return copy(std::integral_constant<size_t, 4>());
  if (bytes == 8) return copy(std::integral_constant<size_t, 8>());
  if (bytes == 12) return copy(std::integral_constant<size_t, 12>());
  copy(size_t(bytes));
}

// Those that were left out are null.
using Arguments = PyObject* const*;
using Kernel = nb::object (*)(Arguments);

// The first parameters of an operation. A call that gives any other but `name` is declined.
struct Shortcut {
  const char* name;
  Kernel kernel;
  std::array<const char*, 5> parameters;
};

// Each becomes a function of `args` and `kwargs` in `table`, which returns None to decline.
void add_shortcut(nb::dict table, const Shortcut& shortcut);

// A function of `count` positional arguments, without the cost of nanobind's dispatch.
void add_function(nb::module_& module, const char* name, Kernel kernel, int count);

void add_arithmetic(nb::module_& module, nb::dict table);
void add_making(nb::dict table);
void add_moving(nb::dict table);
void add_nests(nb::module_& module);

}  // namespace headrace::tensors
