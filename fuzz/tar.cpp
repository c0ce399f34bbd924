// The fast path for WebDataset's samples.
#include "records/tar.h"

#include "check.h"

using namespace headrace::tar;

namespace {

void check_samples(std::string_view text) {
  const Samples all = plain_samples(text, SIZE_MAX);
  CHECK(all.used % kBlock == 0 && (all.ends.empty() || all.used + kBlock <= text.size()));
  CHECK(all.members.size() == (all.ends.empty() ? 0 : all.ends.back()));
  for (const Member& member : all.members) {
    CHECK(member.content + member.size <= all.used);
    CHECK(!member.key.empty() && lies_within(member.key, text) && lies_within(member.field, text));
  }

  // A reader sees a file in pieces, and must find the same.
  const Samples first = plain_samples(text.substr(0, text.size() * 3 / 4), 1);
  const Samples rest = plain_samples(text.substr(first.used), SIZE_MAX);
  CHECK(first.used + rest.used == all.used);
  CHECK(first.ends.size() + rest.ends.size() == all.ends.size());
}

}  // namespace

void check_input(std::string_view input) {
  check_samples(input);

  // Mutation rarely finds a checksum, so make them right.
  std::vector<char> file(input.begin(), input.end());
  for (size_t at = 0; at + kBlock <= file.size(); at += kBlock) {
    std::snprintf(&file[at + 148], 8, "%07o", unsigned(checksum({&file[at], kBlock})));
  }
  check_samples({file.data(), file.size()});
}
