// A block of whole CSV records as a table, by the grammar of csv/syntax.py.
#pragma once

#include <optional>

#include "cells.h"

class CsvReader {
 public:
  // The schema's fields are the wanted columns, each with its `place` in a record.
  CsvReader(const ArrowSchema& schema, Text block, int64_t lines)
      : options_(schema),
        block_(block),
        delimiter_(options_.text("delimiter").front()),
        quote_(options_.text("quote", "\n").front()),  // which starts no field that is read
        named_(options_.number("named")),
        is_all_quoted_(options_.has("all_quoted")),
        marks_(block, IsMark{delimiter_, quote_}),
        fields_(options_.number("width")),
        table_(schema, std::min<size_t>(lines, block.size() / fields_.size()) + 1) {
    require(quote_ != ' ' && quote_ != '\t');  // or a blank record could hold a quote
    for (int64_t i = 0; i < schema.n_children; i++) {
      const Options options(*schema.children[i]);
      Field& field = fields_.at(options.number("place"));
      field.column = &table_.children[i];
      if (field.column->type.kind != Kind::Text)
        field.cells.emplace(options, field.column->type);
      else
        field.column->characters.room(block.size() / fields_.size());
    }
  }

  [[gnu::flatten]] Builder read() && {
    while (at_ < block_.size()) {
      if (!skip_blank_record()) read_record();
    }
    return std::move(table_);
  }

 private:
  struct IsMark {
    char delimiter, quote;
    bool operator()(char c) const {
      return (c == delimiter) | (c == quote) | (c == '\n') | (c == '\r');
    }
  };

  struct Field {
    Builder* column = nullptr;        // none if it is not wanted
    std::optional<CellReader> cells;  // none for text
  };

  // The end of the block is as the end of a line.
  char byte_at(size_t place) const { return place < block_.size() ? block_[place] : '\n'; }
  static bool ends_line(char c) { return c == '\n' || c == '\r'; }
  bool is_quote(char c) const { return c == quote_ && c != '\n'; }
  Text between(size_t from, size_t to) const { return Text(block_.data() + from, to - from); }

  // This also passes over the LF of a CRLF.
  bool skip_blank_record() {
    size_t place = at_;
    char c = block_[place];
    while (c == ' ' || c == '\t' || c == delimiter_) c = byte_at(++place);
    if (ends_line(c)) at_ = place + 1;
    return ends_line(c);
  }

  void read_record() {
    size_t at = at_;
    const size_t width = fields_.size();
    for (size_t place = 0; place < width; place++) {
      Field& field = fields_[place];
      const bool is_quoted = is_quote(byte_at(at));
      const size_t end = is_quoted ? read_quoted(at, field) : read_bare(at, field);
      require(place < named_ || end - at == (is_quoted ? 2 : 0));  // no value under no name
      require(place + 1 < width ? byte_at(end) == delimiter_ : ends_line(byte_at(end)));
      at = end + 1;
    }
    at_ = at;
    table_.end_struct();
  }

  // Each gives the place where the field ends.
  size_t read_bare(size_t start, Field& field) {
    size_t end = marks_.find(start, block_.size());
    while (is_quote(byte_at(end))) end = marks_.find(end + 1, block_.size());  // mere text here
    if (field.cells) {
      field.cells->add(between(start, end), block_, *field.column);
    } else if (field.column && start == end) {
      field.column->add_null();
    } else if (field.column) {
      field.column->characters.append(between(start, end), block_);
      field.column->end_text();
    }
    return end;
  }

  size_t read_quoted(size_t opening, Field& field) {
    size_t start = opening + 1, closing = next_quote(start);
    if (field.cells) {
      field.cells->add(between(start, closing), block_, *field.column);
      return closing + 1;  // where a doubled quote is no delimiter, and is declined
    }
    for (; is_quote(byte_at(closing + 1)); closing = next_quote(start = closing + 2)) {
      if (field.column) field.column->characters.append(between(start, closing + 1), block_);
    }
    if (field.column && is_all_quoted_ && closing == opening + 1) {
      field.column->add_null();
    } else if (field.column) {
      field.column->characters.append(between(start, closing), block_);
      field.column->end_text();
    }
    return closing + 1;
  }

  size_t next_quote(size_t from) {
    for (;; from++) {
      from = marks_.find(from, block_.size());
      require(from < block_.size());
      if (block_[from] == quote_) return from;
    }
  }

  const Options options_;
  const Text block_;
  const char delimiter_, quote_;
  const size_t named_;
  const bool is_all_quoted_;  // so that "" is a null
  Finder<IsMark> marks_;
  std::vector<Field> fields_;
  Builder table_;
  size_t at_ = 0;
};
