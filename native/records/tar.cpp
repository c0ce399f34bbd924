// WebDataset's samples as dicts.
#include "records/tar.h"

#include "common/byte_spans.h"

namespace headrace {
namespace {

nb::object ascii(std::string_view text) {
  return checked(PyUnicode_FromStringAndSize(text.data(), text.size()));
}

// Returns (samples, bytes read).
nb::tuple read_plain_samples(nb::bytes data, size_t max_samples, nb::handle url) {
  const std::string_view text = view(data);
  const tar::Samples found = tar::plain_samples(text, max_samples);
  const nb::object key_name = ascii("__key__"), url_name = ascii("__url__");
  nb::list samples;
  size_t next = 0;
  for (const size_t end : found.ends) {
    nb::dict sample;
    sample[key_name] = ascii(found.members[next].key);
    sample[url_name] = url;
    for (; next < end; ++next) {
      const tar::Member& member = found.members[next];
      sample[ascii(member.field)] =
          checked(PyBytes_FromStringAndSize(text.data() + member.content, member.size));
    }
    samples.append(sample);
  }
  return nb::make_tuple(samples, found.used);
}

}  // namespace

void bind_tar(nb::module_& module) { module.def("read_plain_samples", read_plain_samples); }

}  // namespace headrace
