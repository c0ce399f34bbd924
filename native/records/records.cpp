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

// An object array of bytes, or of str if `encoding` is not empty; and the rows not valid in it.
nb::tuple make_strings(nb::handle values, nb::handle starts, nb::handle stops,
                       std::string encoding) {
  return to_strings(byte_spans(values, starts, stops), encoding);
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
