// Shortcuts that only move values: reshaping, joining, padding and picking.
#include <utility>
#include <vector>

#include "tensors/tensor.h"

namespace headrace::tensors {
namespace {

nb::object reshaped(const Numbers& input, Sizes shape) {
  if (!input.array || !input.size) return declined();
  PyArray_Dims sizes{shape.of, shape.rank};
  nb::object view = nb::steal(PyArray_Newshape(input.array, &sizes, NPY_CORDER));
  return view.is_valid() ? tensor_of(std::move(view)) : declined_after(PyExc_ValueError);
}

nb::object reshape(Arguments given) {
  const std::optional<Sizes> shape = sizes_of(given[1]);
  if (!shape || *std::min_element(shape->of, std::end(shape->of)) < -1) return declined();
  return reshaped(Numbers(given[0]), *shape);
}

nb::object expand_dims(Arguments given) {
  const Numbers input(given[0]);
  const std::optional<int> axis = axis_of(given[1], input.rank() + 1);
  if (!axis) return declined();
  Sizes shape = input.shape;
  shape.insert(*axis, 1);
  return reshaped(input, shape);
}

template <bool kStacks>
nb::object join(Arguments given) {
  const nb::tuple items = items_of(given[0]);
  if (!items.is_valid() || items.size() < 2) return declined();
  int type = NPY_NOTYPE;
  for (nb::handle item : items) type = type == NPY_NOTYPE ? Numbers(item.ptr()).type : type;
  std::vector<Numbers> parts;
  parts.reserve(items.size());
  for (nb::handle item : items) parts.emplace_back(item.ptr(), type);
  const std::optional<int> axis =
      kStacks ? axis_of(given[1], parts[0].rank() + 1, 0) : axis_of(given[1], parts[0].rank());
  if (!axis) return declined();

  Sizes shape = parts[0].shape;
  npy_intp length = 0;
  for (const Numbers& part : parts) {
    if (!kStacks) shape.of[*axis] = part.shape.of[*axis];
    if (!part.is_even() || part.shape != shape || part.size > kMostBytes) return declined();
    length += kStacks ? 1 : part.size ? shape.of[*axis] : 0;
  }
  kStacks ? shape.insert(*axis, length) : void(shape.of[*axis] = length);
  Result result(type, shape);
  if (!result) return declined();

  const npy_intp width = width_of(type), rows = shape.product(0, *axis);
  const npy_intp pitch = shape.product(*axis, shape.rank) * width;
  char* out = result.bytes();
  for (const Numbers& part : parts) {
    const npy_intp bytes = part.size / rows * width;
    if (part.is_contiguous()) {
      copy_runs(out, pitch, part.bytes(), bytes, rows, bytes);
    } else {
      copy_runs(out, *axis ? pitch : width, part.bytes(), part.step(), part.size, width);
    }
    out += bytes;
  }
  return result.tensor();
}

// Copies a box of items between two arrays with any strides.
struct BoxCopy {
  Sizes box, out_steps, in_steps;
  npy_intp bytes;  // Of a run.

  BoxCopy(const Result& target, const Numbers& source) : box(source.shape), bytes(source.width()) {
    std::copy_n(PyArray_STRIDES(target.array()), box.rank, out_steps.of);
    std::copy_n(PyArray_STRIDES(source.array), box.rank, in_steps.of);
  }

  void run(char* out, const char* in) {
    for (int last = box.rank - 1; last; --last, --box.rank) {
      if (out_steps.of[last] != bytes || in_steps.of[last] != bytes) break;
      bytes *= box.of[last];
    }
    from_axis(0, out, in);
  }

  void from_axis(int axis, char* out, const char* in) const {
    const npy_intp out_step = out_steps.of[axis], in_step = in_steps.of[axis];
    if (axis == box.rank - 1) return copy_runs(out, out_step, in, in_step, box.of[axis], bytes);
    for (npy_intp i = 0; i < box.of[axis]; ++i) {
      from_axis(axis + 1, out + i * out_step, in + i * in_step);
    }
  }
};

// Zeros of `shape`, with `source` at `corner`. What would lie outside is cut off, but not all is.
nb::object placed(const Numbers& source, const Sizes& shape, const Sizes& corner) {
  Result result(source.type, shape);
  if (!result || !source.rank() || !source.size) return declined();
  result.clear();
  BoxCopy copy(result, source);
  char* out = result.bytes();
  const char* in = source.bytes();
  for (int axis = 0; axis < shape.rank; ++axis) {
    const npy_intp margin = std::max<npy_intp>(corner.of[axis], 0), cut = margin - corner.of[axis];
    copy.box.of[axis] = std::min(source.shape.of[axis] - cut, shape.of[axis] - margin);
    out += margin * copy.out_steps.of[axis], in += cut * copy.in_steps.of[axis];
  }
  copy.run(out, in);
  return result.tensor();
}

nb::object pad(Arguments given) {
  const Numbers input(given[0]);
  const nb::tuple pairs = items_of(given[1]);
  if (!input || !pairs.is_valid() || int(pairs.size()) != input.rank()) return declined();
  Sizes shape = input.shape, corner;
  for (int axis = 0; axis < shape.rank; ++axis) {
    const std::optional<Sizes> pair = sizes_of(PyTuple_GET_ITEM(pairs.ptr(), axis));
    if (!pair || pair->rank != 2 || uint64_t(pair->of[0] | pair->of[1]) > INT32_MAX) {
      return declined();
    }
    corner.of[axis] = pair->of[0];
    shape.of[axis] += pair->of[0] + pair->of[1];
  }
  return placed(input, shape, corner);
}

// Within the limits of image/arguments.py.
bool is_image(const Sizes& shape) {
  return shape.rank == 3 && std::max(shape.of[0], shape.of[1]) <= 8192 && shape.of[2] <= 4;
}

nb::object resize_with_crop_or_pad(Arguments given) {
  const Numbers image(given[0]);
  const auto height = integer_of(given[1]), width = integer_of(given[2]);
  if (!image || !is_image(image.shape) || !height || !width) return declined();
  const Sizes shape{3, {*height, *width, image.shape.of[2]}};
  const Sizes corner{3, {(*height - image.shape.of[0]) / 2, (*width - image.shape.of[1]) / 2, 0}};
  return is_image(shape) ? placed(image, shape, corner) : declined();
}

nb::object flip_left_right(Arguments given) {
  const Numbers image(given[0]);
  const bool is_pixels = image.type == NPY_UINT8 || is_floating(image.type);
  if (!is_pixels || !is_image(image.shape)) return declined();
  Result result(image.type, image.shape);
  if (!result) return declined();
  BoxCopy copy(result, image);
  const npy_intp step = std::exchange(copy.in_steps.of[1], -copy.in_steps.of[1]);
  copy.run(result.bytes(), image.bytes() + (image.shape.of[1] - 1) * step);
  return result.tensor();
}

// The rows of `source` at `count` places, which have the shape `outer`.
template <class NextPlace>
nb::object picked(const Numbers& source, Sizes outer, npy_intp count, NextPlace next_place) {
  if (outer.rank + source.rank() > kMostAxes) return declined();
  for (int axis = 1; axis < source.rank(); ++axis) outer.insert(outer.rank, source.shape.of[axis]);
  Result result(source.type, outer);
  if (!result) return declined();
  const auto copy = [&, out = result.bytes(), in = source.bytes()](auto bytes) {
    for (npy_intp row = 0; row < count; ++row) {
      const int64_t place = next_place();
      if (place < 0 || place >= source.shape.of[0]) return false;
      std::memcpy(out + row * bytes, in + place * bytes, bytes);
    }
    return true;
  };
  const npy_intp bytes = source.shape.product(1, source.rank()) * source.width();
  const bool is_done = bytes == 4   ? copy(std::integral_constant<npy_intp, 4>())
                       : bytes == 8 ? copy(std::integral_constant<npy_intp, 8>())
                                    : copy(bytes);
  return is_done ? result.tensor() : declined();
}

nb::object gather(Arguments given) {
  const Numbers params(given[0]);
  const Numbers indices = value_of(given[1]) ? Numbers(given[1]) : Numbers(given[1], NPY_INT32);
  if (!params.is_contiguous() || !params.rank() || !indices.is_even() || !is_index(indices.type)) {
    return declined();
  }
  npy_intp row = 0;
  return picked(params, indices.shape, indices.size, [&] { return indices.index(row++); });
}

nb::object boolean_mask(Arguments given) {
  const Numbers input(given[0]), mask(given[1], NPY_BOOL);
  if (!input.is_contiguous() || !mask.is_contiguous() || !input.rank() || mask.rank() != 1 ||
      mask.size != input.shape.of[0] || mask.size > kMostBytes) {
    return declined();
  }
  std::vector<int32_t> places(mask.size + 1);
  const char* const is_kept = mask.bytes();
  npy_intp count = 0, row = 0;
  for (int32_t place = 0; place < mask.size; ++place) {
    places[count] = place;
    count += is_kept[place] != 0;  // A branch would be a toss of a coin.
  }
  return picked(input, {1, {count}}, count, [&] { return places[row++]; });
}

nb::object where(Arguments given) {
  const int type = Numbers(given[value_of(given[1]) ? 1 : 2]).type;
  const Numbers condition(given[0], NPY_BOOL), x(given[1], type), y(given[2], type);
  const auto fits = [&](const Numbers& part) {
    return part.is_even() && (!part.rank() || part.shape == condition.shape);
  };
  if (!condition.is_contiguous() || !fits(x) || !fits(y)) return declined();
  Result result(type, condition.shape);
  if (!result) return declined();
  with_type(type, [&, size = condition.size, x_step = x.step(), y_step = y.step()](auto zero) {
    using T = decltype(zero);
    const char *const is_x = condition.bytes(), *const xs = x.bytes(), *const ys = y.bytes();
    T* const out = result.items<T>();
    for (npy_intp i = 0; i < size; ++i) {
      const char* const choices[] = {ys + i * y_step, xs + i * x_step};
      out[i] = load<T>(choices[is_x[i] != 0]);
    }
  });
  return result.tensor();
}

}  // namespace

void add_moving(nb::dict table) {
  add_shortcut(table, {"boolean_mask", boolean_mask, {"tensor", "mask"}});
  add_shortcut(table, {"concat", join<false>, {"values", "axis"}});
  add_shortcut(table, {"expand_dims", expand_dims, {"input", "axis"}});
  add_shortcut(table, {"flip_left_right", flip_left_right, {"image"}});
  add_shortcut(table, {"gather", gather, {"params", "indices"}});
  add_shortcut(table, {"pad", pad, {"tensor", "paddings"}});
  add_shortcut(table, {"reshape", reshape, {"tensor", "shape"}});
  add_shortcut(table, {"resize_with_crop_or_pad",
                       resize_with_crop_or_pad,
                       {"image", "target_height", "target_width"}});
  add_shortcut(table, {"stack", join<true>, {"values", "axis"}});
  add_shortcut(table, {"where", where, {"condition", "x", "y"}});
}

}  // namespace headrace::tensors
