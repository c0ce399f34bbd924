// Cutting text into tokens, as Keras's TextVectorization does. No Python here.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/words.h"

namespace headrace::text {

enum class Split { kNone, kWhitespace, kCharacter };

// As in TensorFlow, only ASCII has case, punctuation and whitespace.
struct Rules {
  bool lower = false;
  bool strip_punctuation = false;
  Split split = Split::kNone;
  std::vector<size_t> widths{1};  // Of the n-grams, each at least 1.
};

// The tokens of one document, which is made of any number of texts.
class Tokenizer {
 public:
  explicit Tokenizer(Rules rules) : rules_(std::move(rules)) {
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_upper = byte >= 'A' && byte <= 'Z', is_lower = byte >= 'a' && byte <= 'z';
      const bool is_digit = byte >= '0' && byte <= '9';
      const bool is_mark = byte > ' ' && byte < 127 && !is_upper && !is_lower && !is_digit;
      const bool is_space = byte == ' ' || (byte >= '\t' && byte <= '\r');
      const bool is_gap = is_space && rules_.split == Split::kWhitespace;
      const bool is_kept = !is_gap && !(is_mark && rules_.strip_punctuation);
      const bool begins = rules_.split == Split::kCharacter && (byte & 0xC0) != 0x80;
      actions_[byte] = {char(is_upper && rules_.lower ? byte + 32 : byte), is_kept,
                        is_gap || begins};
    }
  }

  void clear() { used_ = count_ = 0; }

  void append(std::string_view text) {
    if (bytes_.size() < used_ + text.size() + kSlack) bytes_.resize(used_ + text.size() + kSlack);
    do {
      scan(text.substr(0, kPiece));
      text.remove_prefix(std::min(text.size(), kPiece));
    } while (!text.empty());
    if (rules_.split == Split::kNone || used_ > ends_[count_]) ends_[++count_] = used_;
  }

  // Calls `visit` for the first `most` n-grams, by width and then by place. Each is padded.
  template <class Visit>
  void each(size_t most, const Visit& visit) {
    for (const size_t width : rules_.widths) {
      const size_t count = std::min(most, width > count_ ? 0 : count_ - width + 1);
      for (size_t at = 0; at < count; ++at) visit(width == 1 ? token(at) : joined(at, width));
      most -= count;
    }
  }

 private:
  static constexpr size_t kPiece = 4096;

  struct alignas(4) Action {
    char becomes;
    uint8_t is_kept, ends_token;
  };

  // Without branches: where a word ends cannot be predicted.
  void scan(std::string_view piece) {
    if (ends_.size() < count_ + piece.size() + 2) ends_.resize(2 * count_ + piece.size() + 2);
    char* const out = bytes_.data();
    size_t* const first = ends_.data() + count_ + 1;
    size_t *next = first, used = used_;
    for (const char byte : piece) {
      const Action action = actions_[uint8_t(byte)];
      *next = used;
      next += action.ends_token;
      out[used] = action.becomes;
      used += action.is_kept;
    }
    size_t *kept = first, previous = first[-1];
    for (const size_t* end = first; end < next; ++end) {  // Drops the empty tokens.
      const size_t at = *end;
      *kept = at;
      kept += at != previous;
      previous = at;
    }
    count_ += kept - first;
    used_ = used;
  }

  std::string_view token(size_t at) const {
    return {bytes_.data() + ends_[at], ends_[at + 1] - ends_[at]};
  }

  std::string_view joined(size_t first, size_t width) {
    gram_ = token(first);
    for (size_t at = first + 1; at < first + width; ++at) gram_.append(1, ' ').append(token(at));
    gram_.append(kSlack, '\0');
    return {gram_.data(), gram_.size() - kSlack};
  }

  Rules rules_;
  std::array<Action, 256> actions_;
  std::vector<char> bytes_;      // The tokens, end to end.
  std::vector<size_t> ends_{0};  // Token i is bytes_[ends_[i], ends_[i + 1]).
  size_t used_ = 0, count_ = 0;
  std::string gram_;
};

}  // namespace headrace::text
