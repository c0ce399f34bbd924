// Python strings from bytes.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "arrays.h"

namespace headrace {

// Short values are made once and shared, since most text columns hold a few categories.
class StringMaker {
 public:
  // An empty `encoding` makes bytes. `fallback`, if not empty, is tried where `encoding` fails.
  explicit StringMaker(std::string encoding, std::string fallback = "", bool shares = true)
      : encoding_(std::move(encoding)), fallback_(std::move(fallback)),
        is_utf8_(encoding_ == "utf-8"), recent_(shares ? 4096 : 0) {}

  // An invalid object if the text is not valid in the encoding.
  nb::object operator()(std::string_view text) {
    if (text.size() > kLongestShared || recent_.empty()) return make(text);
    uint64_t head = 0, tail = 0;
    if (text.size() >= 8) {
      std::memcpy(&head, text.data(), 8);
      std::memcpy(&tail, text.data() + text.size() - 8, 8);
    } else {
      for (char c : text) head = head << 8 | uint8_t(c);
    }
    const uint64_t mixed = (head * 0x9E3779B97F4A7C15ull ^ tail) + text.size();
    Entry& entry = recent_[mixed * 0xBF58476D1CE4E5B9ull >> 52];
    if (!entry.value.is_valid() || std::string_view(entry.text, entry.size) != text) {
      entry.value = make(text);
      entry.size = text.copy(entry.text, kLongestShared);
    }
    return entry.value;
  }

 private:
  static constexpr size_t kLongestShared = 32;

  struct Entry {
    char text[kLongestShared];
    size_t size = 0;
    nb::object value;
  };

  nb::object make(std::string_view text) const {
    if (encoding_.empty()) return checked(PyBytes_FromStringAndSize(text.data(), text.size()));
    nb::object value = is_utf8_ ? valid(PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr))
                                : decode(text, encoding_);
    return value.is_valid() || fallback_.empty() ? value : decode(text, fallback_);
  }

  static nb::object decode(std::string_view text, const std::string& encoding) {
    return valid(PyUnicode_Decode(text.data(), text.size(), encoding.c_str(), nullptr));
  }

  static nb::object valid(PyObject* decoded) {
    if (decoded || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return checked(decoded);
    PyErr_Clear();
    return nb::object();
  }

  std::string encoding_, fallback_;
  bool is_utf8_;
  std::vector<Entry> recent_;
};

// An object array of bytes, or of str if `encoding` is not empty; and a list of the rows that are
// not valid in that encoding, which hold None.
inline nb::tuple to_strings(const std::vector<std::string_view>& spans, const std::string& encoding) {
  nb::object array = new_vector(spans.size(), NPY_OBJECT);
  PyObject** out = data_of<PyObject*>(array);
  nb::list invalid;
  StringMaker make(encoding, "", spans.size() >= 1024);
  for (size_t row = 0; row < spans.size(); ++row) {
    nb::object value = make(spans[row]);
    if (!value.is_valid()) invalid.append(row);
    out[row] = (value.is_valid() ? value : nb::none()).release().ptr();
  }
  return nb::make_tuple(array, invalid);
}

}  // namespace headrace
