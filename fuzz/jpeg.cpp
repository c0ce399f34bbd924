// Cutting a JPEG file. A cut must itself be sound, and two cuts must equal one.
#include "check.h"
#include "image/jpeg_cut.h"

using namespace headrace::jpeg;

namespace {

std::string_view coded_data(const Cut& part) {
  return std::string_view(part.file).substr(Header::read(part.file)->data_at);
}

}  // namespace

// The first four bytes are the box.
void check_input(std::string_view input) {
  if (input.size() < 4) return;
  const Box box{input[0], input[1], uint8_t(input[2]), uint8_t(input[3])};
  const std::string_view file = input.substr(4);
  const auto part = cut(file, box, 1);
  if (!part) return;
  const Box held = part->box;
  CHECK(held.top <= std::max(box.top, 0) && held.left <= std::max(box.left, 0));
  CHECK(held.top < held.bottom && held.left < held.right);

  const auto again = cut(part->file, {0, 0, held.bottom, held.right}, 1);
  CHECK(again && coded_data(*again) == coded_data(*part));
  CHECK(again->box.bottom == held.bottom - held.top && again->box.right == held.right - held.left);

  // Either may meet a difference that is too large to code.
  const auto wider = cut(file, {held.top, 0, 65535, held.right}, 1);
  const auto twice =
      wider ? cut(wider->file, {0, held.left, held.bottom - held.top, held.right}, 1) : wider;
  CHECK(!twice || coded_data(*twice) == coded_data(*part));
}
