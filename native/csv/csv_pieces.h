// Reads the plain rows of a long text on several threads. No Python here.
//
// A piece starts after a line feed, on the guess that each line before it is one row. The one
// reader that goes through the whole text then takes over the pieces for which that proves true.
#pragma once

#include "csv/csv_plain_rows.h"
#include "common/parallel.h"

namespace headrace::csv {

inline int64_t count_of(char wanted, std::string_view text) {
  int64_t count = 0;
  for (; !text.empty(); text.remove_prefix(std::min<size_t>(text.size(), 240))) {
    uint8_t some = 0;  // One byte wide, so that the compiler counts sixteen at a time.
    for (char c : text.substr(0, 240)) some += c == wanted;
    count += some;
  }
  return count;
}

struct Piece {
  const char *begin, *end;
  int64_t first_row, rows;
};

// Each piece ends at its first row that is not plain. No row from `capacity` on is written.
inline std::vector<Piece> read_pieces(const PlainRows& plain, std::string_view text,
                                      size_t piece_bytes, int64_t capacity, int64_t threads) {
  std::vector<Piece> pieces;
  int64_t row = 0;
  for (size_t at = 0, end; at < text.size() && row < capacity; at = end) {
    end = std::min(text.find('\n', at + piece_bytes), text.size() - 1) + 1;
    const int64_t rows = std::min(count_of('\n', text.substr(at, end - at)), capacity - row);
    pieces.push_back({&text[at], nullptr, row, rows});
    row += rows;
  }
  in_parallel(pieces.size(), threads, [&](int64_t first, int64_t end) {
    for (Piece* piece = pieces.data() + first; piece < pieces.data() + end; ++piece) {
      const char *at = piece->begin, *next;
      int64_t done = 0;
      while (done < piece->rows &&
             (next = plain.read(at, text.data() + text.size(), piece->first_row + done))) {
        at = next, ++done;
      }
      piece->end = at, piece->rows = done;
    }
  });
  return pieces;
}

}  // namespace headrace::csv
