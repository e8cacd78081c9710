// Reads the tokens of the notation, and writes errors that point at them. It
// skips spaces, and ignores the case of words.

#ifndef TREECOMM_EXPLAIN_SCANNER_H_
#define TREECOMM_EXPLAIN_SCANNER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace treecomm::explain {

class Scanner {
 public:
  // A run of the text.
  struct Span {
    size_t begin = 0;
    size_t end = 0;
  };

  static absl::StatusOr<Scanner> Of(std::string_view text) {
    constexpr size_t kMaxBytes = 64 << 10;
    if (text.size() <= kMaxBytes) return Scanner(text);
    return absl::InvalidArgumentError(
        absl::StrCat("the notation has ", text.size(),
                     " bytes, past the limit of ", kMaxBytes));
  }

  // Where the next token starts.
  size_t Here() {
    // A no-break space and a byte order mark come with pasted text.
    while (TakeHere({" ", "\t", "\r", "\n", "\u00a0", "\ufeff"})) continue;
    return at_;
  }
  bool AtEnd() { return Here() == text_.size(); }
  void Rewind(size_t position) { at_ = position; }

  // From `begin` to the end of the last token taken.
  Span Since(size_t begin) const { return {begin, std::max(begin, taken_)}; }

  // Takes the first of these that comes next.
  bool Take(std::initializer_list<std::string_view> symbols) {
    Here();
    if (!TakeHere(symbols)) return false;
    taken_ = at_;
    return true;
  }
  bool TakeDash() { return Take({"-", "–", "−"}); }
  bool TakeTimes() { return Take({"x", "×"}); }

  // Takes an opening bracket, and returns the one that closes it, or nothing.
  std::string_view TakeOpening() {
    return Take({"["}) ? "]" : Take({"("}) ? ")" : "";
  }

  // As Take, for whole words.
  bool TakeWord(std::initializer_list<std::string_view> words) {
    const std::string_view next = PeekWord();
    for (const std::string_view word : words) {
      if (absl::EqualsIgnoreCase(next, word)) return Take({word});
    }
    return false;
  }

  std::string_view PeekWord() { return Peek(absl::ascii_isalpha); }
  bool AtDigit() { return !Peek(absl::ascii_isdigit).empty(); }

  // Letters, digits and underscores. Empty if a digit comes first.
  std::string_view TakeName() {
    return AtDigit() ? "" : TakeWhile(IsNameCharacter);
  }

  std::string_view TakeWhile(bool (*belongs)(unsigned char)) {
    const std::string_view run = Peek(belongs);
    if (!run.empty()) taken_ = at_ += run.size();
    return run;
  }

  // `what` is a noun with its article.
  absl::StatusOr<int64_t> Number(std::string_view what, int64_t least,
                                 int64_t most) {
    const size_t begin = Here();
    const bool negative = TakeDash();
    const std::string_view digits = TakeWhile(absl::ascii_isdigit);
    if (digits.empty()) return Expected(what);
    // As in 4,096, which must not pass for two numbers.
    if (digits.size() > 1 && digits[0] == '0') {
      return Error(Since(begin),
                   "write numbers without leading zeros or separators");
    }
    int64_t number = 0;
    const bool fits = absl::SimpleAtoi(digits, &number);
    if (negative) number = fits ? -number : 0;
    if (!fits || number < least || number > most) {
      return Error(Since(begin),
                   absl::StrCat(what, " must be from ", least, " to ", most));
    }
    return number;
  }

  absl::Status Expect(std::string_view symbol) {
    return Take({symbol}) ? absl::OkStatus()
                          : Expected(absl::StrCat("'", symbol, "'"));
  }

  // Points at the next token.
  absl::Status Expected(std::string_view what) {
    const size_t begin = Here();
    const size_t size =
        std::max(PeekWord().size(), Peek(absl::ascii_isdigit).size());
    return Error({begin, begin + size}, absl::StrCat("expected ", what));
  }

  // The message, the text around `span` on one line, and a mark under it.
  absl::Status Error(Span span, std::string_view message) const {
    constexpr size_t kContext = 60;
    const size_t first = span.begin - std::min(span.begin, kContext);
    const size_t last = std::min(text_.size(), span.begin + kContext);
    std::string line = first > 0 ? "..." : "";
    std::string marks(line.size(), ' ');
    for (size_t i = first; i < last;) {
      if (i < std::max(span.end, span.begin + 1)) {
        marks += i < span.begin ? ' ' : i == span.begin ? '^' : '~';
      }
      const size_t size = CharacterSize(i);
      const std::string_view character = text_.substr(i, size);
      if (absl::ascii_isspace(text_[i]) || character == "\ufeff") {
        line += ' ';
      } else {
        line += size > 1 || absl::ascii_isprint(text_[i]) ? character : "?";
      }
      i += size;
    }
    if (marks.find('^') == std::string::npos) marks += '^';
    return absl::InvalidArgumentError(
        absl::StrCat(message, "\n  ", line, last < text_.size() ? "..." : "",
                     "\n  ", marks));
  }

 private:
  // Drops quotes around the whole text, which some shells leave in place.
  explicit Scanner(std::string_view text) : text_(text) {
    if (!Take({"'", "\"", "‘", "“"})) return;
    const std::string_view trimmed = absl::StripTrailingAsciiWhitespace(text_);
    for (const std::string_view quote : {"'", "\"", "’", "”"}) {
      if (trimmed.size() >= at_ + quote.size() &&
          absl::EndsWith(trimmed, quote)) {
        text_ = trimmed.substr(0, trimmed.size() - quote.size());
        return;
      }
    }
    at_ = 0;
  }

  static bool IsNameCharacter(unsigned char c) {
    return absl::ascii_isalnum(c) || c == '_';
  }

  bool TakeHere(std::initializer_list<std::string_view> symbols) {
    for (const std::string_view symbol : symbols) {
      if (absl::StartsWithIgnoreCase(text_.substr(at_), symbol)) {
        at_ += symbol.size();
        return true;
      }
    }
    return false;
  }

  std::string_view Peek(bool (*belongs)(unsigned char)) {
    size_t end = Here();
    while (end < text_.size() && belongs(text_[end])) ++end;
    return text_.substr(at_, end - at_);
  }

  // Of the UTF-8 character at `i`, or 1 if there is none.
  size_t CharacterSize(size_t i) const {
    const auto lead = static_cast<unsigned char>(text_[i]);
    const size_t size = lead < 0xc2 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    for (size_t k = 1; k < size; ++k) {
      if (i + k == text_.size() || (text_[i + k] & 0xc0) != 0x80) return 1;
    }
    return size;
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t taken_ = 0;
};

}  // namespace treecomm::explain

#endif  // TREECOMM_EXPLAIN_SCANNER_H_
