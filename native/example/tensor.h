// The parts of a TensorProto. No Python here.
//
//   TensorProto { dtype = 1; TensorShapeProto = 2; bytes tensor_content = 4; values = 5 to 17 }
//   TensorShapeProto { repeated Dim { size = 1 } = 2; unknown_rank = 3 }
#pragma once

#include <string>
#include <vector>

#include "example/wire.h"

namespace headrace::example {

struct Tensor {
  static constexpr uint64_t kStringField = 8;

  uint64_t dtype = 0;
  std::vector<int64_t> shape;  // An unknown rank counts as a size of -1.
  std::string_view content;
  // A writer may list the values in place of `content`, in the field for their dtype.
  std::vector<std::string_view> strings;
  std::vector<int64_t> integers;
  std::string floats;

  // Throws wire::Malformed.
  Tensor(std::string_view message, uint64_t value_field) {
    using wire::tag_of;
    const bool is_float = value_field == 5 || value_field == 9;
    const bool is_double = value_field == 6 || value_field == 12;
    const wire::Type unpacked = is_float    ? wire::kFixed32
                                : is_double ? wire::kFixed64
                                            : wire::kVarint;
    for (wire::Reader reader(message); !reader.done();) {
      const uint64_t tag = reader.varint();
      if (tag == tag_of(1, wire::kVarint)) {
        dtype = reader.varint();
      } else if (tag == tag_of(2, wire::kBytes)) {
        add_shape(reader.bytes());
      } else if (tag == tag_of(4, wire::kBytes)) {
        content = reader.bytes();
      } else if (tag == tag_of(value_field, wire::kBytes)) {
        const std::string_view bytes = reader.bytes();
        if (value_field == kStringField)
          strings.push_back(bytes);
        else if (unpacked != wire::kVarint)
          floats += bytes;
        else
          for (wire::Reader values(bytes); !values.done();) integers.push_back(values.varint());
      } else if (tag != tag_of(value_field, unpacked)) {
        reader.skip(tag);
      } else if (unpacked == wire::kVarint) {
        integers.push_back(reader.varint());
      } else {
        floats += reader.take(is_float ? 4 : 8);
      }
    }
  }

 private:
  void add_shape(std::string_view message) {
    for (wire::Reader reader(message); !reader.done();) {
      const uint64_t tag = reader.varint();
      if (tag == wire::tag_of(2, wire::kBytes))
        shape.push_back(size_of(reader.bytes()));
      else if (tag != wire::tag_of(3, wire::kVarint))
        reader.skip(tag);
      else if (reader.varint())
        shape.push_back(-1);
    }
  }

  static int64_t size_of(std::string_view dimension) {
    int64_t size = 0;
    for (wire::Reader reader(dimension); !reader.done();) {
      if (const uint64_t tag = reader.varint(); tag == wire::tag_of(1, wire::kVarint))
        size = reader.varint();
      else
        reader.skip(tag);
    }
    return size;
  }
};

}  // namespace headrace::example
