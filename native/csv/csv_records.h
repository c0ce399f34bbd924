// Cuts CSV text into records and fields. No Python here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::csv {

constexpr size_t kMaxRecordBytes = size_t{64} << 20;
constexpr size_t kMaxFields = size_t{1} << 17;

struct Field {
  const char* begin;
  uint32_t size;
  bool has_doubled_quotes;

  std::string_view raw() const { return {begin, size}; }

  // The field's value, which may live in `scratch`.
  std::string_view text(std::string& scratch) const {
    if (!has_doubled_quotes) return raw();
    scratch.clear();
    for (uint32_t i = 0; i < size; i += begin[i] == '"' ? 2 : 1) scratch += begin[i];
    return scratch;
  }
};

enum class Scan { kRecord, kIncomplete, kUnclosedQuote, kTextAfterQuote };

class Records {
 public:
  // `at_end` says that no text follows `text`. Otherwise a last, unfinished record is left unread.
  Records(std::string_view text, char delimiter, bool quoting, bool at_end)
      : at_(text.data()),
        begin_(at_),
        end_(at_ + text.size()),
        delimiter_(delimiter),
        quoting_(quoting),
        at_end_(at_end),
        fields_(64) {
    ends_field_[uint8_t(delimiter)] = ends_field_[uint8_t('\n')] = ends_field_[uint8_t('\r')] =
        true;
  }

  struct Place {
    const char* at;
    int64_t lines;
  };
  Place place() const { return {at_, lines_}; }
  void go_to(Place place) { at_ = place.at, lines_ = place.lines; }
  size_t offset() const { return at_ - begin_; }
  int64_t lines() const { return lines_; }  // Line breaks passed so far.
  bool at_end() const { return at_end_; }

  size_t size() const { return count_; }  // Of which the first kMaxFields can be looked at.
  const Field& operator[](size_t i) const { return fields_[i]; }

  // Whether the cells hold nothing, or nothing but the characters in `ignored`.
  bool is_all_empty(std::string_view ignored = {}) const {
    const auto last = fields_.begin() + std::min(count_, kMaxFields);
    return std::all_of(fields_.begin(), last, [&](const Field& field) {
      return field.raw().find_first_not_of(ignored) == std::string_view::npos;
    });
  }

  // Whether the record is a line with nothing on it; or, if `spaces`, nothing but white space.
  bool is_blank(bool spaces) const {
    if (count_ != 1 || fields_[0].begin != record_begin_) return false;
    return fields_[0].raw().find_first_not_of(spaces ? " \t\x1a" : "\x1a") ==
           std::string_view::npos;
  }

  // Reads one record. A record with a bad quote is taken to end with the line that it is in.
  Scan next() {
    if (at_ == end_) return Scan::kIncomplete;
    const char* p = record_begin_ = at_;
    int64_t inner_lines = 0;
    for (count_ = 0;; ++p) {
      Field field{p, 0, false};
      if (quoting_ && p < end_ && *p == '"') {
        const char* opening = p;
        const Scan scan = read_quoted(p, field);
        if (scan == Scan::kIncomplete) return scan;
        if (scan != Scan::kRecord) {
          p = std::find_if(opening, end_, [](char c) { return c == '\n' || c == '\r'; });
          return finish_line(p, inner_lines) ? scan : Scan::kIncomplete;
        }
        inner_lines += count_lines(field.raw());
      } else {
        while (p < end_ && !ends_field_[uint8_t(*p)]) ++p;
        field.size = uint32_t(p - field.begin);
      }
      add(field);
      if (p == end_ || *p != delimiter_) break;
    }
    return finish_line(p, inner_lines) ? Scan::kRecord : Scan::kIncomplete;
  }

  // Passes over empty rows and the record after them, and says whether there was such a record.
  bool find_filled() {
    for (Scan scan; (scan = next()) != Scan::kIncomplete;) {
      if (scan != Scan::kRecord || !(is_all_empty() || is_blank(true))) return true;
    }
    return false;
  }

 private:
  void add(const Field& field) {
    if (count_ == fields_.size() && count_ < kMaxFields) fields_.resize(2 * count_);
    if (count_ < kMaxFields) fields_[count_] = field;
    ++count_;
  }

  // Moves `p` from an opening quote to the end of its field.
  Scan read_quoted(const char*& p, Field& field) const {
    field.begin = ++p;
    for (;; p += 2, field.has_doubled_quotes = true) {
      p = static_cast<const char*>(std::memchr(p, '"', end_ - p));
      if (!p) {
        const bool hopeless = at_end_ || size_t(end_ - record_begin_) > kMaxRecordBytes;
        return hopeless ? Scan::kUnclosedQuote : Scan::kIncomplete;
      }
      if (p + 1 == end_ || p[1] != '"') break;
    }
    field.size = uint32_t(p++ - field.begin);
    while (p < end_ && *p == ' ' && delimiter_ != ' ') ++p;
    if (p == end_) return at_end_ ? Scan::kRecord : Scan::kIncomplete;
    return ends_field_[uint8_t(*p)] ? Scan::kRecord : Scan::kTextAfterQuote;
  }

  static int64_t count_lines(std::string_view text) {
    int64_t lines = 0;
    char previous = 0;
    for (char c : text) lines += c == '\r' || (c == '\n' && previous != '\r'), previous = c;
    return lines;
  }

  bool finish_line(const char* p, int64_t inner_lines) {
    const bool may_go_on = p == end_ || (*p == '\r' && p + 1 == end_);
    if (may_go_on && !at_end_) return false;
    if (p < end_) p += *p == '\r' && p + 1 < end_ && p[1] == '\n' ? 2 : 1;
    at_ = p;
    lines_ += inner_lines + 1;
    return true;
  }

  const char *at_, *begin_, *end_, *record_begin_ = nullptr;
  char delimiter_;
  bool quoting_, at_end_;
  bool ends_field_[256] = {};
  std::vector<Field> fields_;
  size_t count_ = 0;
  int64_t lines_ = 0;
};

// The rows of a table that is `width` fields wide: no blank lines, and no empty rows at its end.
class Rows {
 public:
  // Empty rows that end by the offset `filled_row` are known not to be the last ones.
  Rows(Records& records, size_t width, size_t filled_row = 0)
      : records_(records), width_(width), filled_row_(filled_row) {}

  int64_t first_line() const { return first_line_; }

  Scan next() {
    for (;;) {
      const Records::Place before = records_.place();
      first_line_ = before.lines;
      const Scan scan = records_.next();
      if (scan != Scan::kRecord) return scan;
      if (records_.is_blank(width_ > 1)) continue;
      if (width_ == 1 && records_.size() == 1) return scan;
      if (!records_.is_all_empty()) return scan;
      if (records_.size() != width_) continue;
      if (records_.offset() <= filled_row_) return scan;
      const bool found = records_.find_filled();
      if (found) filled_row_ = records_.offset();
      if (found || !records_.at_end()) records_.go_to(before);
      if (!found) return Scan::kIncomplete;
    }
  }

 private:
  Records& records_;
  size_t width_, filled_row_;
  int64_t first_line_ = 0;
};

}  // namespace headrace::csv
