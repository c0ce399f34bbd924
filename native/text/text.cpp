// Tokenising, looking up and hashing a batch of text or integers.
#include <nanobind/stl/vector.h>

#include <charconv>

#include "common/byte_spans.h"
#include "text/siphash.h"
#include "text/tokens.h"

namespace headrace {
namespace {

using text::WordTable;

// The bytes of each item of a vector: str as UTF-8, and int64 as decimal text.
class Texts {
 public:
  explicit Texts(nb::handle vector) {
    PyArrayObject* array = as_array(vector);
    if (PyArray_TYPE(array) != NPY_OBJECT) {
      integers_.emplace(vector);
      return;
    }
    if (!PyArray_ISCARRAY_RO(array)) throw nb::type_error("expected a contiguous array");
    PyObject** const items = data_of<PyObject*>(vector);
    for (npy_intp i = 0; i < PyArray_SIZE(array); ++i) {
      views_.push_back(held(items[i] ? items[i] : Py_None));
      bytes += views_.back().size();
    }
  }

  int64_t size() const { return integers_ ? integers_->size : int64_t(views_.size()); }

  // Valid until the next call.
  std::string_view operator[](int64_t i) {
    if (!integers_) return views_[i];
    const char* const end = std::to_chars(digits_, std::end(digits_), (*integers_)[i]).ptr;
    return {digits_, size_t(end - digits_)};
  }

  size_t bytes = 0;

 private:
  std::string_view held(PyObject* item) {
    const bool is_str = PyUnicode_Check(item);
    if (!is_str && !PyBytes_Check(item)) throw nb::type_error("expected str or bytes");
    if (is_str && PyUnicode_IS_ASCII(item)) {
      owners_.push_back(nb::borrow(item));
      return {static_cast<const char*>(PyUnicode_DATA(item)), size_t(PyUnicode_GET_LENGTH(item))};
    }
    // Not PyUnicode_AsUTF8, which would leave a second copy in the user's string for good.
    owners_.push_back(is_str ? checked(PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape"))
                             : nb::borrow(item));
    return view(nb::borrow<nb::bytes>(owners_.back()));
  }

  std::optional<Indices> integers_;
  std::vector<nb::object> owners_;
  std::vector<std::string_view> views_;
  char digits_[20];
};

text::Rules rules_of(nb::tuple rules) {
  const auto widths = nb::cast<std::vector<size_t>>(rules[3]);
  const int split = nb::cast<int>(rules[2]);
  if (split < 0 || split > 2 || std::count(widths.begin(), widths.end(), 0)) {
    throw nb::value_error("the rules are not valid");
  }
  return {nb::cast<bool>(rules[0]), nb::cast<bool>(rules[1]), text::Split(split), widths};
}

// Document i is values[edges[i]:edges[i + 1]]. Returns the numbers of the first `most` tokens of
// each, end to end, and their offsets.
template <bool kAdds>
nb::tuple numbers(WordTable& table, nb::handle values, nb::handle edges_array, nb::tuple rules,
                  size_t most) {
  Texts texts(values);
  const Indices given(edges_array);
  given.require_below(texts.size() + 1);
  const std::vector<int64_t> edges(given.data, given.data + given.size);
  text::Tokenizer tokenizer(rules_of(rules));
  std::vector<int64_t> found, offsets{0};
  {
    ReleaseGil unlocked(kAdds ? 0 : 2.0 * texts.bytes);
    found.reserve(texts.size() + texts.bytes / 8);
    for (size_t document = 1; document < edges.size(); ++document) {
      tokenizer.clear();
      for (int64_t i = edges[document - 1]; i < edges[document]; ++i) tokenizer.append(texts[i]);
      tokenizer.each(most, [&](std::string_view token) {
        found.push_back(kAdds ? table.add(token) : table.find(token));
      });
      offsets.push_back(found.size());
    }
  }
  return nb::make_tuple(to_array(found), to_array(offsets));
}

nb::list words_of(const WordTable& table) {
  nb::list words;
  for (int64_t number = 0; number < table.size(); ++number) {
    words.append(to_bytes(table.word(number)));
  }
  return words;
}

nb::object sip_hashes(nb::handle values, uint64_t key0, uint64_t key1) {
  Texts texts(values);
  std::vector<uint64_t> hashes(texts.size());
  for (int64_t i = 0; i < texts.size(); ++i) hashes[i] = text::sip_hash(texts[i], key0, key1);
  return to_array(hashes, NPY_UINT64);
}

}  // namespace

void bind_text(nb::module_& module) {
  nb::class_<WordTable>(module, "WordTable")
      .def(nb::init<>())
      .def("__len__", &WordTable::size)
      .def("add", numbers<true>)
      .def("find", numbers<false>)
      .def("words", words_of);
  module.def("sip_hashes", sip_hashes);
}

}  // namespace headrace
