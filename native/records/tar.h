// The fast path for WebDataset's samples. It stops at anything unusual, which leaves that to
// formats/tar/, where values and errors are defined.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace headrace::tar {

constexpr size_t kBlock = 512;
constexpr size_t kMostFields = 64;  // Repeats are found by comparing each field with all others.
constexpr int64_t kMostBytes = int64_t(1) << 30;

struct Member {
  std::string_view key, field;
  size_t content, size;
};

struct Samples {
  std::vector<Member> members;
  std::vector<size_t> ends;  // For each sample, how many members there are up to its end.
  size_t used = 0;
};

// Negative unless it is digits, followed only by zero bytes and spaces.
inline int64_t octal(std::string_view field) {
  int64_t value = 0;
  size_t at = 0;
  for (; at < field.size() && field[at] >= '0' && field[at] <= '7'; ++at) {
    value = 8 * value + (field[at] - '0');
  }
  return at && field.find_first_not_of(std::string_view("\0 ", 2), at) == field.npos ? value : -1;
}

inline int64_t checksum(std::string_view header) {
  uint32_t sum = 8 * ' ';
  for (size_t i = 0; i < kBlock; ++i) sum += uint8_t(header[i]);
  for (size_t i = 148; i < 156; ++i) sum -= uint8_t(header[i]);
  return sum;
}

// The size that the header at `at` states; negative if there is no sound one.
inline int64_t stated_size(std::string_view text, size_t at) {
  if (at > text.size() || text.size() - at < kBlock) return -1;
  const std::string_view header = text.substr(at, kBlock);
  const int64_t size = octal(header.substr(124, 12));
  return octal(header.substr(148, 8)) == checksum(header) && size <= kMostBytes ? size : -1;
}

inline size_t padded(size_t size) { return (size + kBlock - 1) / kBlock * kBlock; }

// Whether a PAX header holds nothing but times, as those that Python's tarfile writes do.
inline bool has_only_times(std::string_view records) {
  while (!records.empty()) {
    if (records.size() < 10) return false;
    const int tens = records[0] - '0', ones = records[1] - '0';
    if (tens < 1 || tens > 9 || ones < 0 || ones > 9) return false;
    const size_t length = 10 * tens + ones;
    const std::string_view key = records.substr(2, 7);
    if (key != " mtime=" && key != " atime=" && key != " ctime=") return false;
    if (length > records.size() || records[length - 1] != '\n') return false;
    records.remove_prefix(length);
  }
  return true;
}

// A regular file with a short ASCII name. Its content may reach beyond the text.
inline std::optional<Member> plain_member(std::string_view text, size_t at) {
  int64_t size = stated_size(text, at);
  if (size >= 0 && size_t(size) <= kBlock && text[at + 156] == 'x') {
    if (!has_only_times(text.substr(at + kBlock, size))) return {};
    at += kBlock + padded(size);
    size = stated_size(text, at);
  }
  if (size < 0 || text[at + 156] != '0') return {};
  if (text[at + 345] && text[at + 262] == '\0') return {};  // USTAR's prefix of a long name.
  std::string_view name = text.substr(at, 100);
  name = name.substr(0, name.find('\0'));
  const size_t base = name.rfind('/') + 1, dot = name.find('.', base);
  if (dot == name.npos || dot == base) return {};
  const std::string_view key = name.substr(0, dot), field = name.substr(dot + 1);
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  const auto is_wide = [](char c) { return uint8_t(c) > 127; };
  if (key.substr(0, 2) == "__" || field.substr(0, 2) == "__" ||
      std::any_of(field.begin(), field.end(), is_upper) ||
      std::any_of(name.begin(), name.end(), is_wide)) {
    return {};
  }
  return Member{key, field, at + kBlock, size_t(size)};
}

// The samples at the start of `text` that a plain member with another key follows.
inline Samples plain_samples(std::string_view text, size_t most) {
  Samples found;
  std::vector<Member>& members = found.members;
  size_t at = 0, first = 0;
  while (const std::optional<Member> member = plain_member(text, at)) {
    if (first < members.size() && member->key != members[first].key) {
      found.ends.push_back(first = members.size());
      found.used = at;
      if (found.ends.size() >= most) break;
    }
    const auto repeats = [&](const Member& other) { return other.field == member->field; };
    if (members.size() - first == kMostFields ||
        std::any_of(members.begin() + first, members.end(), repeats)) {
      break;
    }
    members.push_back(*member);
    at = member->content + padded(member->size);
  }
  members.resize(first);
  return found;
}

}  // namespace headrace::tar
