// A block of whole CSV records as a table. Some records are split, and then converted a column at
// a time, so that each loop does one sort of work.
#pragma once

#include "cells.h"
#include "split_csv.h"

class CsvReader {
 public:
  // The schema's fields are the wanted columns, each with its `place` in a record.
  CsvReader(const ArrowSchema& schema, Text block, int64_t lines)
      : options_(schema),
        block_(block),
        quote_(options_.text("quote", "\n").front()),
        width_(options_.number("width")),
        named_(options_.number("named")),
        is_all_quoted_(options_.has("all_quoted")),
        most_rows_(FIELDS_AT_ONCE / width_ + 1),
        starts_(most_rows_ * (width_ + 1)),
        table_(schema, std::min<size_t>(lines, block.size() / width_) + 1) {
    for (int64_t i = 0; i < schema.n_children; i++) {
      const Options options(*schema.children[i]);
      Builder& values = table_.children[i];
      columns_.push_back({size_t(options.number("place")), CellReader(options, values.type)});
      require(columns_.back().place < width_);
      if (values.type.kind == Kind::Text) values.characters.room(block.size() / width_);
    }
  }

  Builder read() && {
    CsvSplitter splitter(block_, options_.text("delimiter").front(), quote_);
    while (const size_t rows = split_some(splitter)) {
      for (size_t i = 0; i < columns_.size(); i++) {
        Builder& values = table_.children[i];
        if (values.type.kind == Kind::Text) {
          add_texts(columns_[i].place, rows, values);
        } else {
          add_values(columns_[i], rows, values);
        }
      }
      for (size_t place = named_; place < width_; place++) {  // no value may stand under no name
        each_field(place, rows, [](Text text, bool) { require(text.empty()); });
      }
      table_.length += int64_t(rows);
    }
    return std::move(table_);
  }

 private:
  static constexpr size_t FIELDS_AT_ONCE = 2048;

  struct Column {
    size_t place;
    CellReader cells;
  };

  [[gnu::noinline, gnu::flatten]] size_t split_some(CsvSplitter& splitter) {
    CsvSplitter local = splitter;  // which the compiler can keep in registers
    size_t rows = 0;
    while (rows < most_rows_ && local.split_record(width_, &starts_[rows * (width_ + 1)])) rows++;
    splitter = local;
    return rows;
  }

  // Calls `take(text, is_quoted)` for one field of each record. Quotes inside are still doubled.
  template <class Take>
  void each_field(size_t place, size_t rows, Take take) const {
    const char *bytes = block_.data(), quote = quote_;
    const size_t stride = width_ + 1;
    const uint32_t* starts = starts_.data() + place;
    for (size_t at = 0; at < rows * stride; at += stride) {
      const Text field(bytes + starts[at], starts[at + 1] - starts[at] - 1);
      if (!field.empty() && field.front() == quote) {
        take(Text(field.data() + 1, field.size() - 2), true);
      } else {
        take(field, false);
      }
    }
  }

  [[gnu::noinline, gnu::flatten]] void add_values(Column& column, size_t rows, Builder& out) const {
    each_field(column.place, rows, [&, block = block_](Text text, bool is_quoted) {
      require(!is_quoted || text.find(quote_) == Text::npos);
      column.cells.add(text, block, out);
    });
  }

  [[gnu::noinline, gnu::flatten]] void add_texts(size_t place, size_t rows, Builder& out) const {
    each_field(place, rows, [&, block = block_](Text text, bool is_quoted) {
      if (text.empty() && (!is_quoted || is_all_quoted_)) return out.add_null();
      for (size_t at; is_quoted && (at = text.find(quote_)) != Text::npos;) {
        out.characters.append(text.substr(0, at + 1), block);
        text.remove_prefix(at + 2);
      }
      out.characters.append(text, block);
      out.end_text();
    });
  }

  const Options options_;
  const Text block_;
  const char quote_;
  const size_t width_, named_;
  const bool is_all_quoted_;  // so that "" is a null
  const size_t most_rows_;
  std::vector<uint32_t> starts_;  // of the fields that were last split, record by record
  Builder table_;
  std::vector<Column> columns_;
};
