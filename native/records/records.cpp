// Finding the records in TFRecord and text files, and turning them into strings.
#include <nanobind/stl/string.h>

#include "common/byte_spans.h"
#include "common/python_strings.h"
#include "records/tfrecord.h"

namespace headrace {
namespace {

// Returns (starts, stops, bytes read, what is wrong with the next record or "").
nb::tuple find_tfrecords(nb::bytes data, size_t max_records, bool headers_only) {
  const std::string_view text = view(data);
  tfrecord::Records found;
  {
    ReleaseGil unlocked(text.size() / 8.0);
    found = tfrecord::find(text, max_records, headers_only);
  }
  return nb::make_tuple(to_array(found.starts), to_array(found.stops), found.end, found.damage);
}

nb::bytes frame_tfrecord(nb::bytes record) {
  const std::string_view data = view(record);
  const uint64_t length = data.size();
  nb::object framed = checked(
      PyBytes_FromStringAndSize(nullptr, tfrecord::kHeaderBytes + length + tfrecord::kFooterBytes));
  char* out = PyBytes_AS_STRING(framed.ptr());
  std::memcpy(out, &length, 8);
  const uint32_t of_length = tfrecord::checksum({out, 8}), of_data = tfrecord::checksum(data);
  std::memcpy(out + 8, &of_length, 4);
  std::memcpy(std::copy(data.begin(), data.end(), out + tfrecord::kHeaderBytes), &of_data, 4);
  return nb::borrow<nb::bytes>(framed);
}

// Lines end with \n or \r\n, which is left out. Returns (starts, stops, bytes read).
nb::tuple find_lines(nb::bytes data, size_t max_lines, bool at_end) {
  const std::string_view text = view(data);
  std::vector<int64_t> starts, stops;
  size_t at = 0;
  while (at < text.size() && starts.size() < max_lines) {
    const size_t line_feed = std::min(text.find('\n', at), text.size());
    if (line_feed == text.size() && !at_end) break;
    starts.push_back(at);
    stops.push_back(line_feed - (line_feed > at && text[line_feed - 1] == '\r'));
    at = std::min(line_feed + 1, text.size());
  }
  return nb::make_tuple(to_array(starts), to_array(stops), at);
}

// Allocates all first, so that the copying can ask for memory ahead: a shuffle frees records in
// random order, and new ones lie where those did.
nb::object copy_to_bytes(const std::vector<std::string_view>& spans) {
  constexpr size_t kAhead = 4;
  nb::object array = new_vector(spans.size(), NPY_OBJECT);
  PyObject** const out = data_of<PyObject*>(array);
  double bytes = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    out[i] = checked(PyBytes_FromStringAndSize(nullptr, spans[i].size())).release().ptr();
    bytes += spans[i].size();
  }
  ReleaseGil unlocked(bytes);
  for (size_t i = 0; i < spans.size(); ++i) {
    if (const size_t next = i + kAhead; next < spans.size()) {
      prefetch(reinterpret_cast<const char*>(out[next]), spans[next].size());
    }
    std::copy(spans[i].begin(), spans[i].end(), PyBytes_AS_STRING(out[i]));
  }
  return array;
}

// An object array of bytes, or of str if `encoding` is not empty; and the rows not valid in it.
nb::tuple make_strings(nb::handle values, nb::handle starts, nb::handle stops,
                       std::string encoding) {
  const std::vector<std::string_view> spans = byte_spans(values, starts, stops);
  // Short ones are better shared, which `to_strings` does.
  const bool are_long_bytes = encoding.empty() && !spans.empty() && spans[0].size() > 128;
  if (are_long_bytes) return nb::make_tuple(copy_to_bytes(spans), nb::list());
  return to_strings(spans, encoding);
}

}  // namespace

void bind_records(nb::module_& module) {
  module.attr("TFRECORD_MAX_BYTES") = tfrecord::kMaxRecordBytes;
  module.def("find_tfrecords", find_tfrecords);
  module.def("frame_tfrecord", frame_tfrecord);
  module.def("find_lines", find_lines);
  module.def("make_strings", make_strings);
}

}  // namespace headrace
