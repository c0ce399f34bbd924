// Tokenising and the table of words must agree with the plainest code that does the same.
// Hashes must read only their own text, wherever it lies.
#include "text/tokens.h"

#include <cctype>
#include <map>

#include "check.h"
#include "text/fingerprint.h"
#include "text/siphash.h"

using namespace headrace::text;

void append_plainly(std::string_view text, const Rules& rules, std::vector<std::string>& tokens) {
  std::string token;
  const auto finish = [&] {
    if (!token.empty() || rules.split == Split::kNone) tokens.push_back(token);
    token.clear();
  };
  for (const unsigned char byte : text) {
    const bool is_gap = rules.split == Split::kWhitespace && std::isspace(byte);
    if (is_gap || (rules.split == Split::kCharacter && byte >> 6 != 2)) finish();
    if (is_gap || (rules.strip_punctuation && std::ispunct(byte))) continue;
    token += char(rules.lower ? std::tolower(byte) : byte);
  }
  finish();
}

// The first five bytes are the rules, two widths, the most tokens, and how often the rest is
// repeated. The byte 0xFF ends a text.
void check_input(std::string_view input) {
  if (input.size() < 5) return;
  const auto byte = [&](int at) { return size_t(uint8_t(input[at])); };
  const Rules rules{bool(byte(0) & 1),
                    bool(byte(0) & 2),
                    Split(byte(0) / 4 % 3),
                    {byte(1) % 4 + 1, byte(2) % 4 + 1}};
  const size_t most = byte(3) ? byte(3) : SIZE_MAX;
  std::string texts;
  for (size_t i = 0; i <= byte(4) % 4; ++i) texts += input.substr(5);

  Tokenizer tokenizer(rules);
  tokenizer.append("left from an earlier document");
  tokenizer.clear();
  std::vector<std::string> tokens, grams;
  for (size_t at = 0, end; at <= texts.size(); at = end + 1) {
    end = std::min(texts.find('\xFF', at), texts.size());
    const std::vector<char> exact(texts.begin() + at, texts.begin() + end);
    tokenizer.append({exact.data(), exact.size()});
    append_plainly({exact.data(), exact.size()}, rules, tokens);
    const std::string_view alone(exact.data(), exact.size()), among(&texts[at], end - at);
    CHECK(Fingerprint::of(alone) == Fingerprint::of(among));
    CHECK(sip_hash(alone, at, end) == sip_hash(among, at, end));
  }
  for (const size_t width : rules.widths) {
    for (size_t at = 0; at + width <= tokens.size() && grams.size() < most; ++at) {
      grams.push_back(tokens[at]);
      for (size_t next = 1; next < width; ++next) grams.back() += ' ' + tokens[at + next];
    }
  }

  WordTable table;
  std::map<std::string, int64_t> numbers;
  size_t seen = 0;
  tokenizer.each(most, [&](std::string_view gram) {
    CHECK(seen < grams.size() && gram == grams[seen++]);
    const auto [entry, is_new] = numbers.emplace(gram, numbers.size());
    CHECK(table.find(gram) == (is_new ? WordTable::kAbsent : entry->second));
    CHECK(table.add(gram) == entry->second && table.word(entry->second) == gram);
  });
  CHECK(seen == grams.size());
}
