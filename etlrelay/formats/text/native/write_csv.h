// A table as CSV records, as csv/writer.py defines them.
#pragma once

#include "print.h"

class CsvWriter {
 public:
  CsvWriter(const ArrowSchema& schema, const ArrowArray& table)
      : table_(schema, table),
        delimiter_(Options(schema).text("delimiter").front()),
        decimal_(Options(schema).text("decimal").front()) {
    for (int64_t i = 0; i < schema.n_children; i++) {
      const View view(*schema.children[i], *table.children[i]);
      const bool is_rendered = Options(*schema.children[i]).has("rendered");
      columns_.push_back({view, {view.characters, NeedsQuotes{delimiter_}}, is_rendered});
    }
  }

  [[gnu::flatten]] void write_record(int64_t row, Buffer& out) {
    row += table_.offset;
    const size_t start = out.size();
    for (Column& column : columns_) {
      if (!column.view.is_null(row)) write_cell(column, row, out);
      out.push(delimiter_);
    }
    require(out.size() - start > columns_.size());  // only nulls would read as a blank line
    out.data()[out.size() - 1] = '\n';
  }

  // True if some text starts as a formula may. Python then looks closer.
  bool may_have_formula = false;

 private:
  struct NeedsQuotes {
    char delimiter;
    bool operator()(char c) const {
      return (c == delimiter) | (c == ',') | (c == ';') | (c == '\t') | (c == '|') | (c == '"') |
             (c == '\r') | (c == '\n');
    }
  };

  struct Column {
    View view;
    Finder<NeedsQuotes> marks;
    bool is_rendered;  // by Python, with its quotes
  };

  void write_cell(Column& column, int64_t row, Buffer& out) {
    const View& view = column.view;
    if (column.is_rendered) return out.append(view.text(row), view.characters);
    if (view.type.kind == Kind::Text) return write_text(column, row, out);
    char *start = out.room(LONGEST_PRINTED), *end = print_value(start, view, row);
    if (decimal_ != '.' && view.type.kind != Kind::Timestamp)
      std::replace(start, end, '.', decimal_);
    out.written_to(end);
  }

  void write_text(Column& column, int64_t row, Buffer& out) {
    const Text all = column.view.characters, text = column.view.text(row);
    if (text.empty()) return out.append("\"\"");
    const char first = text.front();
    may_have_formula |= (first == '=') | (first == '+') | (first == '-') | (first == '@') |
                        (uint8_t(first) <= ' ') | (first == '\xef');  // as in a full-width sign

    size_t from = text.data() - all.data();
    const size_t end = from + text.size();
    size_t mark = column.marks.find(from, end);
    const bool has_odd_edge = first == ' ' || text.back() == ' ' ||
                              starts_with(text, "\xef\xbb\xbf") || starts_with(text, "sep=");
    if (mark == end && !has_odd_edge) return out.append(text, all);

    out.push('"');
    for (; mark < end; mark = column.marks.find(mark + 1, end)) {
      if (all[mark] != '"') continue;
      out.append(all.substr(from, mark + 1 - from), all);
      from = mark;  // so that the quote is written twice
    }
    out.append(all.substr(from, end - from), all);
    out.push('"');
  }

  const View table_;
  const char delimiter_, decimal_;
  std::vector<Column> columns_;
};
