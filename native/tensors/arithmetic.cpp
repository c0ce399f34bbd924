// Shortcuts that compute: functions of each value, casts and sums.
#include <limits>
#include <type_traits>

#include "tensors/tensor.h"

#define NO_IMPORT_UFUNC
#include <numpy/ufuncobject.h>

namespace headrace::tensors {
namespace {

// Runs the ufunc's own loop, so that each bit of the result is NumPy's. Like TensorFlow, that never
// warns. `rule` is (the ufunc, the kinds of dtype for which the operation is just that ufunc).
template <int kCount>
nb::object by_ufunc(PyObject* rule, const std::array<Numbers, kCount>& operands) {
  if (!PyTuple_CheckExact(rule) || PyTuple_GET_SIZE(rule) != 2) return declined();
  PyObject *const function = PyTuple_GET_ITEM(rule, 0), *const kinds = PyTuple_GET_ITEM(rule, 1);
  if (std::strcmp(Py_TYPE(function)->tp_name, "numpy.ufunc") || !PyBytes_CheckExact(kinds)) {
    return declined();
  }
  const auto* const ufunc = reinterpret_cast<PyUFuncObject*>(function);
  const Numbers& largest = operands[operands[0].rank() ? 0 : kCount - 1];
  const int type = largest.type;
  const char kind = is_floating(type) ? 'f' : is_index(type) ? 'i' : type == NPY_BOOL ? 'b' : 'u';
  if (ufunc->nin != kCount || ufunc->nout != 1 || ufunc->core_enabled ||
      !std::strchr(PyBytes_AS_STRING(kinds), kind)) {
    return declined();
  }
  char* data[kCount + 1];
  npy_intp steps[kCount + 1];
  for (int i = 0; i < kCount; ++i) {
    const Numbers& operand = operands[i];
    if (!operand.is_even() || (operand.rank() && operand.shape != largest.shape)) return declined();
    data[i] = const_cast<char*>(operand.bytes()), steps[i] = operand.step();
  }
  for (int loop = 0; loop < ufunc->ntypes; ++loop) {
    const char* const types = ufunc->types + loop * (kCount + 1);
    if (types[0] != type || types[kCount - 1] != type || !ufunc->functions[loop]) continue;
    Result result(types[kCount], largest.shape);
    if (!result) break;
    data[kCount] = result.bytes(), steps[kCount] = largest.rank() ? width_of(types[kCount]) : 0;
    ufunc->functions[loop](data, &largest.size, steps, ufunc->data ? ufunc->data[loop] : nullptr);
    return result.tensor();
  }
  return declined();
}

nb::object unary(Arguments given) { return by_ufunc<1>(given[0], {Numbers(given[1])}); }

nb::object binary(Arguments given) {
  const int type = Numbers(given[value_of(given[1]) ? 1 : 2]).type;
  return by_ufunc<2>(given[0], {Numbers(given[1], type), Numbers(given[2], type)});
}

// The same for a quotient or remainder of integers, which has no answer for 0.
nb::object dividing(Arguments given) {
  return integer_of(given[2]) > 0 ? binary(given) : declined();
}

// Returns false for a float that no integer of the type stands for: machines differ in those.
template <class From, class To>
bool convert(const From* in, To* out, npy_intp size) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr From kLeast = From(std::numeric_limits<To>::min());
    constexpr From kLimit = From(std::numeric_limits<To>::max() / 2 + 1) * 2;
    int outside = 0;
    for (npy_intp i = 0; i < size; ++i) outside |= !(in[i] >= kLeast) | !(in[i] < kLimit);
    if (outside) return false;
  }
  for (npy_intp i = 0; i < size; ++i) out[i] = To(in[i]);
  return true;
}

nb::object cast(Arguments given) {
  const Numbers x(given[0]);
  const int type = type_of(given[1]);
  if (!x.is_contiguous()) return declined();
  if (type == x.type) return nb::borrow(given[0]);
  Result result(type, x.shape);
  const bool is_done = result && with_type(x.type, [&](auto from) {
                         const auto* const in = reinterpret_cast<const decltype(from)*>(x.bytes());
                         return with_type(type, [&, size = x.size](auto to) {
                           auto* const out = result.items<decltype(to)>();
                           if (type != NPY_BOOL && x.type != NPY_BOOL)
                             return convert(in, out, size);
                           for (npy_intp i = 0; i < size; ++i) out[i] = in[i] != 0;
                           return true;
                         });
                       });
  return is_done ? result.tensor() : declined();
}

// Integers wrap round.
template <class T>
T sum_of(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return T(uint64_t(a) + uint64_t(b));
  } else {
    return a + b;
  }
}

nb::object cumsum(Arguments given) {
  const Numbers x(given[0]);
  if (!x.is_contiguous() || x.rank() != 1 || x.type == NPY_BOOL || !axis_of(given[1], 1, 0)) {
    return declined();
  }
  Result result(x.type, x.shape);
  if (!result) return declined();
  with_type(x.type, [&, size = x.size](auto total) {
    const auto* const in = reinterpret_cast<const decltype(total)*>(x.bytes());
    auto* const out = result.items<decltype(total)>();
    out[0] = total = in[0];
    for (npy_intp i = 1; i < size; ++i) out[i] = total = sum_of(total, in[i]);
  });
  return result.tensor();
}

bool are_segments(const Numbers& data, const Numbers& ids) {
  return data.is_contiguous() && data.rank() && data.type != NPY_BOOL && ids.is_contiguous() &&
         is_index(ids.type) && ids.rank() == 1 && ids.size == data.shape.of[0] && ids.size &&
         double(data.size) * data.width() <= kMostBytes;
}

nb::object sums_of_segments(const Numbers& data, const Numbers& ids, int64_t count) {
  Sizes shape = data.shape;
  shape.of[0] = count;
  Result result(data.type, shape);
  if (!result) return declined();
  result.clear();
  const bool is_done = with_type(data.type, [&, width = data.size / ids.size](auto zero) {
    const auto* in = reinterpret_cast<const decltype(zero)*>(data.bytes());
    auto* const sums = result.items<decltype(zero)>();
    for (npy_intp row = 0; row < ids.size; ++row, in += width) {
      const int64_t id = ids.index(row);
      if (id < 0 || id >= count) return false;
      for (npy_intp i = 0; i < width; ++i)
        sums[id * width + i] = sum_of(sums[id * width + i], in[i]);
    }
    return true;
  });
  return is_done ? result.tensor() : declined();
}

nb::object unsorted_segment_sum(Arguments given) {
  const Numbers data(given[0]), ids(given[1]);
  const std::optional<npy_intp> count = integer_of(given[2]);
  return count && are_segments(data, ids) ? sums_of_segments(data, ids, *count) : declined();
}

nb::object segment_sum(Arguments given) {
  const Numbers data(given[0]), ids(given[1]);
  if (!are_segments(data, ids)) return declined();
  for (npy_intp row = 1; row < ids.size; ++row) {
    if (ids.index(row) < ids.index(row - 1)) return declined();
  }
  const int64_t last = ids.index(ids.size - 1);
  return last < INT32_MAX ? sums_of_segments(data, ids, last + 1) : declined();
}

}  // namespace

void add_arithmetic(nb::module_& module, nb::dict table) {
  add_function(module, "unary_shortcut", unary, 2);
  add_function(module, "binary_shortcut", binary, 3);
  add_function(module, "dividing_shortcut", dividing, 3);
  add_shortcut(table, {"cast", cast, {"x", "dtype"}});
  add_shortcut(table, {"cumsum", cumsum, {"x", "axis"}});
  add_shortcut(table, {"segment_sum", segment_sum, {"data", "segment_ids"}});
  add_shortcut(
      table,
      {"unsorted_segment_sum", unsorted_segment_sum, {"data", "segment_ids", "num_segments"}});
}

}  // namespace headrace::tensors
