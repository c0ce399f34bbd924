// Python strings from bytes.
#pragma once

#include <array>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "common/arrays.h"

namespace headrace {

// Short values are made once and shared, since most text columns hold a few categories. They are
// only borrowed, so the caller must keep every result until it calls `forget`.
class StringMaker {
 public:
  // An empty `encoding` makes bytes.
  explicit StringMaker(std::string encoding, bool shares = true)
      : encoding_(std::move(encoding)),
        is_utf8_(encoding_ == "utf-8"),
        recent_(shares ? 4096 : 0) {}

  // Makes room for text of another kind, such as the next column's.
  void forget() { ++round_; }

  // An invalid object if the text is not valid in the encoding.
  nb::object operator()(std::string_view text) {
    if (text.size() > kLongestShared || recent_.empty()) return make(text);
    Key key = key_of(text);
    const uint64_t mixed = (key[0] * 0x9E3779B97F4A7C15ull ^ key[1]) + key[2] + key[3] + key[4];
    // Two places for each text, or a fifth of a thousand categories would keep evicting each other.
    Entry* const pair = &recent_[2 * (mixed * 0xBF58476D1CE4E5B9ull >> 53)];
    key[4] |= round_ << 8;
    if (pair[0].holds(key)) return nb::borrow(pair[0].value);
    if (pair[1].holds(key)) return nb::borrow(pair[1].value);
    const bool is_ascii = !((key[0] | key[1] | key[2] | key[3]) & 0x8080808080808080ull);
    nb::object value = is_utf8_ && is_ascii && text.size() > 1 ? from_ascii(text) : make(text);
    if (value.is_valid()) pair[pair[0].key[4] >> 8 == round_] = {key, value.ptr()};
    return value;
  }

 private:
  static constexpr size_t kLongestShared = 32;

  // Words that cover the text, overlapping; then its size, and in an entry the round above that.
  using Key = std::array<uint64_t, 5>;

  struct Entry {
    Key key{};
    PyObject* value = nullptr;

    bool holds(const Key& other) const {
      uint64_t differs = 0;
      for (size_t i = 0; i < key.size(); ++i) differs |= key[i] ^ other[i];
      return !differs;
    }
  };

  static Key key_of(std::string_view text) {
    const char* const p = text.data();
    const size_t size = text.size();
    const auto word = [p](size_t at) { return load<uint64_t>(p + at); };
    if (size > 16) return {word(0), word(size - 8), word(8), word(size - 16), size};
    if (size >= 8) return {word(0), word(size - 8), 0, 0, size};
    if (size >= 4) return {load<uint32_t>(p), load<uint32_t>(p + size - 4), 0, 0, size};
    if (size == 0) return {};
    return {uint8_t(p[0]), uint64_t(uint8_t(p[size / 2]) << 8 | uint8_t(p[size - 1])), 0, 0, size};
  }

  // For short text, the decoder's own setup takes longer than the copy.
  static nb::object from_ascii(std::string_view text) {
    nb::object value = checked(PyUnicode_New(text.size(), 127));
    std::memcpy(PyUnicode_1BYTE_DATA(value.ptr()), text.data(), text.size());
    return value;
  }

  nb::object make(std::string_view text) const {
    if (encoding_.empty()) return checked(PyBytes_FromStringAndSize(text.data(), text.size()));
    if (is_utf8_) return valid(PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr));
    return valid(PyUnicode_Decode(text.data(), text.size(), encoding_.c_str(), nullptr));
  }

  static nb::object valid(PyObject* decoded) {
    if (decoded || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return checked(decoded);
    PyErr_Clear();
    return nb::object();
  }

  std::string encoding_;
  bool is_utf8_;
  std::vector<Entry> recent_;
  uint64_t round_ = 1;
};

// An object array of bytes, or of str if `encoding` is not empty; and a list of the rows that are
// not valid in that encoding, which hold None.
inline nb::tuple to_strings(const std::vector<std::string_view>& spans,
                            const std::string& encoding) {
  nb::object array = new_vector(spans.size(), NPY_OBJECT);
  PyObject** out = data_of<PyObject*>(array);
  nb::list invalid;
  StringMaker make(encoding, spans.size() >= 1024);
  for (size_t row = 0; row < spans.size(); ++row) {
    nb::object value = make(spans[row]);
    if (!value.is_valid()) invalid.append(row);
    out[row] = (value.is_valid() ? value : nb::none()).release().ptr();
  }
  return nb::make_tuple(array, invalid);
}

}  // namespace headrace
