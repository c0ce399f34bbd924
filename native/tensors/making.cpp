// Shortcuts that make a tensor from a few numbers.
#include "tensors/tensor.h"

namespace headrace::tensors {
namespace {

nb::object filled(int type, const Sizes& shape, int value) {
  Result result(type, shape);
  if (!result) return declined();
  with_type(type, [&](auto zero) {
    using T = decltype(zero);
    std::fill_n(result.items<T>(), shape.product(0, shape.rank), T(value));
  });
  return result.tensor();
}

template <int kValue>
nb::object like(Arguments given) {
  const Numbers model(given[0]);
  return model ? filled(type_of(given[1], model.type), model.shape, kValue) : declined();
}

template <int kValue>
nb::object of_shape(Arguments given) {
  const std::optional<Sizes> shape = sizes_of(given[0]);
  return shape ? filled(given[1] ? type_of(given[1]) : NPY_FLOAT, *shape, kValue) : declined();
}

nb::object shape(Arguments given) {
  const Numbers input(given[0]);
  Result result(NPY_INT32, {1, {input.rank()}});
  if (!input || !result || input.size > INT32_MAX || !input.size) return declined();
  std::copy_n(input.shape.of, input.rank(), result.items<int32_t>());
  return result.tensor();
}

nb::object range(Arguments given) {
  const bool has_limit = !is_absent(given[1]);
  const auto first = has_limit ? integer_of(given[0]) : 0, stop = integer_of(given[has_limit]);
  const auto step = given[2] ? integer_of(given[2]) : 1;
  const bool is_wide =
      std::any_of(given, given + 3, [](PyObject* part) { return Numbers(part).type == NPY_INT64; });
  const int type = type_of(given[3], is_wide ? NPY_INT64 : NPY_INT32);
  if (!first || !stop || !(step > 0) || !is_index(type) || *stop - *first > INT32_MAX) {
    return declined();
  }
  const npy_intp size = (*stop - *first + *step - 1) / *step;
  Result result(type, {1, {size}});
  if (!result) return declined();
  with_type(type, [&, start = *first, gap = *step](auto zero) {
    auto* const out = result.items<decltype(zero)>();
    for (npy_intp i = 0; i < size; ++i) out[i] = decltype(zero)(start + i * gap);
  });
  return result.tensor();
}

nb::object one_hot(Arguments given) {
  const Numbers indices(given[0]);
  const std::optional<npy_intp> depth = integer_of(given[1]);
  if (!indices.is_contiguous() || !is_index(indices.type) || !depth) return declined();
  Sizes shape = indices.shape;
  shape.insert(shape.rank, *depth);
  Result result(NPY_FLOAT, shape);
  if (!result) return declined();
  result.clear();
  for (npy_intp row = 0; row < indices.size; ++row) {
    const int64_t place = indices.index(row);
    if (place >= 0 && place < *depth) result.items<float>()[row * *depth + place] = 1;
  }
  return result.tensor();
}

// Up to four numbers, for a row of a pipeline.
nb::object uniform(Arguments given) {
  const std::optional<Sizes> shape = sizes_of(given[0]);
  const int type = given[3] ? type_of(given[3]) : NPY_FLOAT;
  if (!shape || shape->rank > 1 || shape->of[0] > 4 || !is_absent(given[4])) return declined();
  const nb::object zero = nb::int_(0), one = nb::int_(1);
  const Numbers low(given[1] ? given[1] : zero.ptr(), type);
  const Numbers high(is_absent(given[2]) && type == NPY_FLOAT ? one.ptr() : given[2], type);
  if (!low || !high || low.rank() || high.rank()) return declined();
  const bool is_range = is_index(type) && low.index(0) < high.index(0) &&
                        uint64_t(high.index(0)) - uint64_t(low.index(0)) <= uint64_t{1} << 32;
  static PyObject* const draws_name = PyUnicode_InternFromString("draws");
  static PyObject* const new_seed = PyUnicode_InternFromString("new_seed");
  const nb::object draws = checked(PyObject_GetAttr(layer.row, draws_name));
  Result result(type, *shape);
  if (!result || draws.is_none() || !(is_range || type == NPY_FLOAT)) return declined();
  for (npy_intp i = 0; i < shape->product(0, shape->rank); ++i) {
    const nb::object drawn = nb::steal(PyObject_CallMethodNoArgs(draws.ptr(), new_seed));
    if (!drawn.is_valid()) return declined_after(PyExc_ValueError);
    const int64_t bits = PyLong_AsLongLong(drawn.ptr());
    if (type == NPY_FLOAT) {
      const float least = load<float>(low.bytes()), most = load<float>(high.bytes());
      // Rounded by itself, as in NumPy: some compilers would fuse it with the sum.
      const volatile float part = float(bits >> 39) * 0x1p-24f * (most - least);
      result.items<float>()[i] = part + least;
    } else {
      const int64_t number = low.index(0) + bits % (high.index(0) - low.index(0));
      type == NPY_INT64 ? result.items<int64_t>()[i] = number
                        : result.items<int32_t>()[i] = int32_t(number);
    }
  }
  return result.tensor();
}

}  // namespace

void add_making(nb::dict table) {
  add_shortcut(table, {"one_hot", one_hot, {"indices", "depth"}});
  add_shortcut(table, {"ones", of_shape<1>, {"shape", "dtype"}});
  add_shortcut(table, {"ones_like", like<1>, {"input", "dtype"}});
  add_shortcut(table, {"range", range, {"start", "limit", "delta", "dtype"}});
  add_shortcut(table, {"shape", shape, {"input"}});
  add_shortcut(table, {"uniform", uniform, {"shape", "minval", "maxval", "dtype", "seed"}});
  add_shortcut(table, {"zeros", of_shape<0>, {"shape", "dtype"}});
  add_shortcut(table, {"zeros_like", like<0>, {"input", "dtype"}});
}

}  // namespace headrace::tensors
