// Reading the protocol-buffer wire format. No Python here.
#pragma once

#include <cstdint>
#include <string_view>

namespace headrace::wire {

struct Malformed {};

enum Type { kVarint = 0, kFixed64 = 1, kBytes = 2, kGroupStart = 3, kGroupEnd = 4, kFixed32 = 5 };

constexpr uint64_t tag_of(uint64_t field, Type type) { return field << 3 | type; }

// Throws Malformed rather than read past the end.
class Reader {
 public:
  explicit Reader(std::string_view message) : at_(message.data()), end_(at_ + message.size()) {}

  bool done() const { return at_ == end_; }

  uint64_t varint() {
    if (at_ != end_ && uint8_t(*at_) < 0x80) return uint8_t(*at_++);
    uint64_t value = 0;
    for (int shift = 0; shift < 70 && at_ != end_; shift += 7) {
      const uint8_t byte = *at_++;
      value |= uint64_t(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    throw Malformed{};
  }

  std::string_view take(uint64_t size) {
    if (size > uint64_t(end_ - at_)) throw Malformed{};
    at_ += size;
    return {at_ - size, size_t(size)};
  }

  std::string_view bytes() { return take(varint()); }

  void skip(uint64_t tag) { at_ = skipped(*this, tag, 0); }

 private:
  // By value, so that a caller's reader can stay in registers.
  static const char* skipped(Reader reader, uint64_t tag, int depth) {
    if (tag < 8 || tag > UINT32_MAX || depth > 64) throw Malformed{};
    switch (tag & 7) {
      case kVarint:
        reader.varint();
        break;
      case kFixed64:
        reader.take(8);
        break;
      case kBytes:
        reader.bytes();
        break;
      case kFixed32:
        reader.take(4);
        break;
      case kGroupStart:
        for (uint64_t inner; (inner = reader.varint()) != tag_of(tag >> 3, kGroupEnd);) {
          reader.at_ = skipped(reader, inner, depth + 1);
        }
        break;
      default:
        throw Malformed{};
    }
    return reader.at_;
  }

  const char *at_, *end_;
};

}  // namespace headrace::wire
