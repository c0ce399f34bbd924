// Tokenising, looking up and hashing a batch of text or integers.
#include <nanobind/stl/vector.h>

#include <charconv>

#include "common/byte_spans.h"
#include "text/fingerprint.h"
#include "text/siphash.h"
#include "text/tokens.h"

namespace headrace {
namespace {

using text::WordTable;

// The bytes of a str or bytes. Where they had to be made, `owner` holds them.
HEADRACE_INLINE std::string_view bytes_of(PyObject* item, nb::object& owner) {
  if (item && PyUnicode_Check(item)) {
    if (PyUnicode_IS_ASCII(item)) {
      return {static_cast<const char*>(PyUnicode_DATA(item)), size_t(PyUnicode_GET_LENGTH(item))};
    }
    // Not PyUnicode_AsUTF8, which would leave a second copy in the user's string for good.
    owner = checked(PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape"));
    item = owner.ptr();
  }
  if (!item || !PyBytes_Check(item)) throw nb::type_error("expected str or bytes");
  return {PyBytes_AS_STRING(item), size_t(PyBytes_GET_SIZE(item))};
}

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
    const int64_t number = (*integers_)[i];
    if (number >= 1000 && number < 100'000'000) return in_one_word(number);
    const char* const end = std::to_chars(digits_, std::end(digits_), number).ptr;
    return {digits_, size_t(end - digits_)};
  }

  size_t bytes = 0;

 private:
  // Four to eight digits, stored at once: a hash that loads a word would wait for several stores.
  std::string_view in_one_word(uint64_t number) {
    const uint64_t fours = number / 10000 | number % 10000 << 32;
    const uint64_t hundreds = fours * 10486 >> 20 & 0x0000007F0000007F;
    const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    const uint64_t tens = twos * 103 >> 10 & 0x000F000F000F000F;
    const uint64_t word = (tens | (twos - 10 * tens) << 8) + 0x3030303030303030;
    std::memcpy(digits_, &word, 8);
    size_t size = 4;
    for (uint64_t power = 10'000; power < 100'000'000; power *= 10) size += number >= power;
    return {digits_ + 8 - size, size};
  }

  std::string_view held(PyObject* item) {
    return bytes_of(item, owners_.emplace_back(nb::borrow(item)));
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

// Objects are hashed where they lie, under the GIL: holding them first would take as long.
template <class Hash>
nb::object hashes(nb::handle values, Hash hash) {
  PyArrayObject* array = as_array(values);
  const int64_t size = PyArray_SIZE(array);
  nb::object result = new_vector(size, NPY_UINT64);
  uint64_t* out = data_of<uint64_t>(result);
  if (PyArray_TYPE(array) != NPY_OBJECT) {
    Texts texts(values);
    ReleaseGil unlocked(32.0 * size);
    for (int64_t i = 0; i < size; ++i) out[i] = hash(texts[i]);
    return result;
  }
  if (!PyArray_ISCARRAY_RO(array)) throw nb::type_error("expected a contiguous array");
  PyObject** const items = data_of<PyObject*>(values);
  nb::object owner;
  for (int64_t i = 0; i < size; ++i) {
    if (i + 8 < size) prefetch(reinterpret_cast<const char*>(items[i + 8]), 64);
    out[i] = hash(bytes_of(items[i], owner));
  }
  return result;
}

nb::object fingerprints(nb::handle values) { return hashes(values, text::Fingerprint::of); }

nb::object sip_hashes(nb::handle values, uint64_t key0, uint64_t key1) {
  return hashes(values, [=](std::string_view data) { return text::sip_hash(data, key0, key1); });
}

// Whether a vector of objects holds only str and bytes.
bool are_strings(nb::handle values) {
  PyArrayObject* array = as_array(values);
  if (PyArray_TYPE(array) != NPY_OBJECT || !PyArray_ISCARRAY_RO(array)) {
    throw nb::type_error("expected a contiguous array of objects");
  }
  PyObject** const items = data_of<PyObject*>(values);
  return std::all_of(items, items + PyArray_SIZE(array), [](PyObject* item) {
    return item && (PyUnicode_Check(item) || PyBytes_Check(item));
  });
}

}  // namespace

void bind_text(nb::module_& module) {
  // `find` takes no lock, so that threads share a table. It must be complete by then.
  nb::class_<WordTable>(module, "WordTable")
      .def(nb::init<>())
      .def("__len__", &WordTable::size, nb::lock_self())
      .def("add", numbers<true>, nb::lock_self())
      .def("find", numbers<false>)
      .def("words", words_of, nb::lock_self());
  module.def("are_strings", are_strings);
  module.def("fingerprints", fingerprints);
  module.def("sip_hashes", sip_hashes);
}

}  // namespace headrace
