// Cutting a JPEG file, and resizing pixels.
#include "common/byte_spans.h"
#include "image/jpeg_cut.h"
#include "image/resize.h"

namespace headrace {
namespace {

// Returns (the smaller file, its top and left in the larger one), or None.
nb::object cut_jpeg(nb::bytes data, int top, int left, int bottom, int right,
                    double largest_share) {
  const std::string_view file = view(data);
  std::optional<jpeg::Cut> cut;
  {
    ReleaseGil unlocked(32.0 * file.size());
    cut = jpeg::cut(file, {top, left, bottom, right}, largest_share);
  }
  if (!cut) return nb::none();
  return nb::make_tuple(to_bytes(cut->file), cut->box.top, cut->box.left);
}

template <class T>
resizing::Image<T> image_of(PyArrayObject* array) {
  const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array), item = sizeof(T);
  if ((shape[2] > 1 && strides[2] != item) || (shape[1] > 1 && strides[1] != shape[2] * item)) {
    throw nb::value_error("expected contiguous rows");
  }
  return {{static_cast<T*>(PyArray_DATA(array)), strides[0] / item}, shape[0], shape[1], shape[2]};
}

template <class T>
void resize_as(PyArrayObject* source, PyArrayObject* target) {
  const auto old_image = image_of<const T>(source);
  const auto new_image = image_of<T>(target);
  ReleaseGil unlocked(2.0 * (PyArray_NBYTES(source) + PyArray_NBYTES(target)));
  resizing::resize(old_image, new_image);
}

// Fills `target` from `source`, both of shape [height, width, channels].
void resize(nb::handle source_array, nb::handle target_array) {
  PyArrayObject *source = as_array(source_array), *target = as_array(target_array);
  if (PyArray_NDIM(source) != 3 || !have_same_rows(source, target, 2) ||
      !PyArray_ISBEHAVED_RO(source) || !PyArray_ISCARRAY(target) || PyArray_SIZE(source) == 0 ||
      PyArray_SIZE(target) == 0) {
    throw nb::value_error("expected two aligned images with the same channels and dtype");
  }
  switch (PyArray_TYPE(source)) {
    case NPY_UINT8:
      return resize_as<uint8_t>(source, target);
    case NPY_UINT16:
      return resize_as<uint16_t>(source, target);
    case NPY_INT16:
      return resize_as<int16_t>(source, target);
    case NPY_FLOAT:
      return resize_as<float>(source, target);
    case NPY_DOUBLE:
      return resize_as<double>(source, target);
    default:
      throw nb::type_error("expected uint8, uint16, int16, float32 or float64");
  }
}

}  // namespace

void bind_image(nb::module_& module) {
  module.def("cut_jpeg", cut_jpeg);
  module.def("resize", resize);
}

}  // namespace headrace
