// TFRecord framing and its checksum.
#include "records/tfrecord.h"

#include "check.h"

using namespace headrace;
using namespace headrace::tfrecord;

namespace {

void check_framing(std::string_view text) {
  const Records all = find(text, SIZE_MAX, false), headers = find(text, SIZE_MAX, true);
  CHECK(all.end <= text.size() && all.starts.size() <= headers.starts.size());
  uint64_t end = 0;
  for (size_t i = 0; i < all.starts.size(); ++i) {
    CHECK(all.starts[i] == headers.starts[i] && all.stops[i] == headers.stops[i]);
    CHECK(uint64_t(all.starts[i]) == end + kHeaderBytes);
    const std::string_view data = text.substr(all.starts[i], all.stops[i] - all.starts[i]);
    CHECK(data.size() == load<uint64_t>(text.data() + end));
    CHECK(checksum(data) == load<uint32_t>(text.data() + all.stops[i]));
    end = all.stops[i] + kFooterBytes;
  }
  CHECK(end == all.end);

  // A reader sees a file in pieces, and must find the same.
  const Records first = find(text.substr(0, text.size() / 2), 3, false);
  const Records rest = find(text.substr(first.end), SIZE_MAX, false);
  CHECK(first.starts.size() <= 3 && first.starts.size() + rest.starts.size() == all.starts.size());
  CHECK(first.end + rest.end == all.end && std::string_view(rest.damage) == all.damage);
}

// Mutation rarely finds a checksum, so make them right. Returns the count of whole records.
size_t repair_checksums(std::vector<char>& file) {
  const auto seal = [&](size_t start, size_t size) {
    const uint32_t sum = checksum({file.data() + start, size});
    std::memcpy(file.data() + start + size, &sum, sizeof sum);
  };
  size_t count = 0;
  for (size_t at = 0; at + kHeaderBytes <= file.size(); ++count) {
    seal(at, 8);
    const uint64_t length = load<uint64_t>(file.data() + at);
    at += kHeaderBytes;
    if (length > file.size() || at + length + kFooterBytes > file.size()) break;
    seal(at, length);
    at += length + kFooterBytes;
  }
  return count;
}

}  // namespace

void check_input(std::string_view input) {
  // `crc32c` uses the processor's instruction if there is one.
  const std::string_view unaligned =
      input.substr(input.empty() ? 0 : uint8_t(input.back()) % input.size());
  CHECK(crc32c(unaligned) == ~crc32c_by_table(~0u, unaligned));
  check_framing(input);

  std::vector<char> file(input.begin(), input.end());
  const size_t count = repair_checksums(file);
  const std::string_view text(file.data(), file.size());
  check_framing(text);
  const Records sound = find(text, SIZE_MAX, false);
  CHECK(sound.starts.size() == count);
  if (count == 0) return;
  const uint32_t choice = crc32c(input);
  file[(choice >> 3) % sound.end] ^= char(1 << (choice & 7));
  const Records damaged = find(text, SIZE_MAX, false);
  CHECK(damaged.starts.size() < count && *damaged.damage);
}
