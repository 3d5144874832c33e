// Where the fields of CSV records lie, by the grammar of csv/syntax.py.
#pragma once

#include "bytes.h"

class CsvSplitter {
 public:
  // With no `quote`, it is a line feed, which starts no field.
  CsvSplitter(Text block, char delimiter, char quote)
      : block_(block), is_mark_{delimiter, quote}, marks_(marks_at(block, 0, is_mark_)) {
    require(quote != ' ' && quote != '\t');  // or a blank record could hold a quote
  }

  // Finds the next record that is not blank, which must have `width` fields. `starts` gets the
  // place where each starts, and then the place after the line's end. False if there is none.
  bool split_record(size_t width, uint32_t* starts) {
    while (at_ < block_.size() && skip_blank_record()) continue;
    if (at_ >= block_.size()) return false;
    for (size_t field = 0;;) {
      starts[field++] = uint32_t(at_);
      size_t end = next_mark();
      if (byte_at(end) != is_mark_.delimiter && is_quote_at(end)) end = end_past_quotes(end);
      at_ = end + 1;
      const bool is_last = byte_at(end) != is_mark_.delimiter;
      require(is_last == (field == width));
      if (is_last) break;
    }
    starts[width] = uint32_t(at_);
    return true;
  }

 private:
  struct IsMark {
    char delimiter, quote;
    bool operator()(char c) const {
      return (c == delimiter) | (c == quote) | (c == '\n') | (c == '\r');
    }
  };

  // The end of the block is as the end of a line.
  char byte_at(size_t place) const { return place < block_.size() ? block_[place] : '\n'; }
  bool is_quote_at(size_t place) const {
    return byte_at(place) == is_mark_.quote && is_mark_.quote != '\n';
  }

  // The place of each mark in turn, and then that of the block's end.
  size_t next_mark() {
    while (!marks_) {
      if (window_ + WINDOW >= block_.size()) return block_.size();
      marks_ = marks_at(block_, window_ += WINDOW, is_mark_);
    }
    const size_t place = window_ + trailing_zeros(marks_);
    marks_ &= marks_ - 1;
    return place;
  }

  // This also passes over the LF of a CRLF.
  bool skip_blank_record() {
    size_t end = at_;
    char c = block_[end];
    while (c == ' ' || c == '\t' || c == is_mark_.delimiter) c = byte_at(++end);
    if (c != '\n' && c != '\r') return false;
    while (next_mark() < end) continue;
    at_ = end + 1;
    return true;
  }

  // Where the field ends, whose first mark is the quote at `mark`.
  size_t end_past_quotes(size_t mark) {
    const bool is_quoted = mark == at_;  // or else its quotes are mere text
    while (is_quote_at(mark)) {          // a doubled quote closes the field and opens it again
      const size_t closing = is_quoted ? next_quote() : mark;
      mark = next_mark();
      require(!is_quoted || mark == closing + 1);
    }
    return mark;
  }

  size_t next_quote() {
    for (;;) {
      const size_t mark = next_mark();
      require(mark < block_.size());
      if (block_[mark] == is_mark_.quote) return mark;
    }
  }

  Text block_;
  IsMark is_mark_;
  uint64_t marks_;  // those in the window that have not been given yet
  size_t window_ = 0, at_ = 0;
};
