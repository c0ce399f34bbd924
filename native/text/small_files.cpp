// Reading many small files in one call. Python gives up the GIL for each system call, and then
// spends longer waiting for it than reading.

#include <memory>
#include <string>

#include "common/byte_spans.h"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace headrace {
namespace {

struct Content {
  std::unique_ptr<char[]> bytes;  // Null if the file was not read.
  size_t size = 0;
};

Content read_whole([[maybe_unused]] const std::string& path, [[maybe_unused]] size_t largest) {
  Content content;
#ifndef _WIN32
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return content;
  struct stat status;
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && size_t(status.st_size) <= largest) {
    content.size = status.st_size;
    content.bytes.reset(new (std::nothrow) char[content.size + 1]);
    // One byte more is asked for, to notice a file that is longer than it says.
    if (content.bytes && read(file, content.bytes.get(), content.size + 1) != status.st_size) {
      content.bytes.reset();
    }
  }
  close(file);
#endif
  return content;
}

// The bytes of each file. None leaves it to the general code: it is larger than `largest`, or
// something failed.
nb::list read_small_files(nb::list paths, size_t largest) {
  std::vector<std::string> names;
  for (nb::handle path : paths) {
    names.emplace_back(view(nb::borrow<nb::bytes>(checked(PyUnicode_EncodeFSDefault(path.ptr())))));
  }
  std::vector<Content> contents(names.size());
  {
    nb::gil_scoped_release unlocked;
    for (size_t i = 0; i < names.size(); ++i) contents[i] = read_whole(names[i], largest);
  }
  nb::list results;
  for (const Content& content : contents) {
    results.append(content.bytes ? nb::object(nb::bytes(content.bytes.get(), content.size))
                                 : nb::none());
  }
  return results;
}

}  // namespace

void bind_small_files(nb::module_& module) { module.def("read_small_files", read_small_files); }

}  // namespace headrace
