// Cutting a JPEG file, unfiltering a PNG, and resizing and warping pixels.
#include "common/byte_spans.h"
#include "image/jpeg_cut.h"
#include "image/png_rows.h"
#include "image/resample.h"
#include "image/resize.h"
#include "image/warp.h"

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

void require(bool condition, const char* expected) {
  if (!condition) throw nb::value_error(expected);
}

// A contiguous array of shape [images, height, width, channels].
struct Batch {
  static constexpr int64_t kLongestSide = 1 << 16, kMostPixels = 1 << 30;

  PyArrayObject* array;
  int64_t count, height, width, channels;

  explicit Batch(nb::handle value) : array(as_array(value)) {
    require(PyArray_NDIM(array) == 4 && PyArray_ISCARRAY_RO(array) && is_plain_data(array) &&
                PyArray_NBYTES(array) > 0,
            "expected a contiguous batch of images");
    const npy_intp* shape = PyArray_DIMS(array);
    count = shape[0], height = shape[1], width = shape[2], channels = shape[3];
    require(std::max(height, width) <= kLongestSide && height * width <= kMostPixels,
            "expected smaller images");
  }

  Batch(nb::handle value, const Batch& source) : Batch(value) {
    require(PyArray_ISWRITEABLE(array) && count == source.count && channels == source.channels,
            "expected a writable target with the source's images and channels");
  }

  bool holds(int type) const { return PyArray_TYPE(array) == type; }
  double bytes() const { return double(PyArray_NBYTES(array)); }

  // Bytes may stand for any dtype, and then count as channels.
  template <class T>
  pixels::Image<T> at(int64_t i) const {
    const int64_t items = channels * int64_t(PyArray_ITEMSIZE(array) / sizeof(T));
    return {static_cast<T*>(PyArray_DATA(array)) + i * height * width * items, height, width,
            items};
  }
};

PyArrayObject* floats(nb::handle value, int rank, int64_t length) {
  PyArrayObject* array = as_array(value);
  require(PyArray_TYPE(array) == NPY_FLOAT && PyArray_ISCARRAY_RO(array) &&
              PyArray_NDIM(array) == rank && PyArray_DIM(array, 0) == length &&
              PyArray_SIZE(array) > 0,
          "expected a contiguous float32 array of another shape");
  return array;
}

pixels::Filter filter_of(nb::tuple filter, int64_t old_size, int64_t new_size) {
  require(filter.size() == 2, "expected starts and weights");
  const Indices starts(filter[0]);
  const int64_t taps = PyArray_DIM(floats(filter[1], 2, new_size), 1);
  require(starts.size == new_size, "expected a start for each new pixel");
  starts.require_below(old_size - taps + 1);
  return {starts.data, data_of<float>(filter[1]), taps};
}

// Fills `target` from `source`. Each filter is (starts, weights), and its weights add up to 1.
void resample(nb::handle source_array, nb::handle target_array, nb::tuple rows, nb::tuple columns) {
  const Batch source(source_array), target(target_array, source);
  const auto down = filter_of(rows, source.height, target.height),
             across = filter_of(columns, source.width, target.width);
  const bool from_bytes = source.holds(NPY_UINT8), to_bytes = target.holds(NPY_UINT8);
  require(
      (from_bytes || source.holds(NPY_FLOAT)) && (to_bytes ? from_bytes : target.holds(NPY_FLOAT)),
      "expected uint8 or float32");
  ReleaseGil unlocked(2.0 * (source.bytes() + target.bytes()));
  for (int64_t i = 0; i < source.count; ++i) {
    if (to_bytes) {
      pixels::resample(source.at<const uint8_t>(i), target.at<uint8_t>(i), down, across);
    } else if (from_bytes) {
      pixels::resample(source.at<const uint8_t>(i), target.at<float>(i), down, across);
    } else {
      pixels::resample(source.at<const float>(i), target.at<float>(i), down, across);
    }
  }
}

// Fills `target` from `source`, by `steps` of shape [images, steps, 10]. With `fills`, a pixel for
// each step, it copies the nearest pixels; with None it interpolates.
void warp(nb::handle source_array, nb::handle target_array, nb::handle step_array,
          nb::handle fills) {
  const Batch source(source_array), target(target_array, source);
  PyArrayObject* table = floats(step_array, 3, source.count);
  require(PyArray_DIM(table, 2) * sizeof(float) == sizeof(pixels::Step), "expected whole steps");
  const int64_t count = PyArray_DIM(table, 1);
  const pixels::Step* steps = data_of<const pixels::Step>(step_array);
  const char* fill_pixels = nullptr;
  if (fills.is_none()) {
    require((source.holds(NPY_UINT8) || source.holds(NPY_FLOAT)) && target.holds(NPY_FLOAT),
            "expected uint8 or float32, and a float32 target");
  } else {
    const Batch given(fills);
    require(given.count == count && given.channels == source.channels &&
                given.holds(PyArray_TYPE(source.array)) && target.holds(PyArray_TYPE(source.array)),
            "expected a fill for each step, and one dtype");
    fill_pixels = data_of<const char>(fills);
  }
  for (int64_t i = 0; i < source.count * count; ++i) {
    require(i % count || (steps[i].height == source.height && steps[i].width == source.width),
            "expected the first step to have the source's size");
    require(!fill_pixels || steps[i].value == i % count, "expected steps to number their fills");
  }
  ReleaseGil unlocked(8.0 * target.bytes());
  for (int64_t i = 0; i < source.count; ++i, steps += count) {
    if (fill_pixels) {
      pixels::warp_nearest(source.at<const char>(i), target.at<char>(i), steps, count, fill_pixels);
    } else if (source.holds(NPY_UINT8)) {
      pixels::warp_bilinear(source.at<const uint8_t>(i), target.at<float>(i), steps, count);
    } else {
      pixels::warp_bilinear(source.at<const float>(i), target.at<float>(i), steps, count);
    }
  }
}

// Fills a batch of one image of bytes from a PNG's inflated rows. Returns whether they were sound.
bool unfilter_png(nb::bytes rows, nb::handle target_array) {
  const Batch target(target_array);
  require(target.count == 1 && target.channels <= 4 && target.holds(NPY_UINT8) &&
              PyArray_ISWRITEABLE(target.array),
          "expected one writable image of up to four bytes a pixel");
  const auto image = target.at<uint8_t>(0);
  if (int64_t(rows.size()) != image.size() + image.height) return false;
  const auto* filtered = reinterpret_cast<const uint8_t*>(rows.c_str());
  constexpr std::array kByChannels{png::unfilter<1>, png::unfilter<2>, png::unfilter<3>,
                                   png::unfilter<4>};
  ReleaseGil unlocked(4.0 * target.bytes());
  return kByChannels[image.channels - 1](image.data, filtered, image.height, image.pitch());
}

}  // namespace

void bind_image(nb::module_& module) {
  module.def("cut_jpeg", cut_jpeg);
  module.def("unfilter_png", unfilter_png);
  module.def("resize", resize);
  module.def("resample", resample);
  module.def("warp", warp, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace headrace
