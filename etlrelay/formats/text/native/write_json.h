// A table as JSON objects, as render.py defines them.
#pragma once

#include "json.h"
#include "print.h"

class JsonWriter {
 public:
  JsonWriter(const ArrowSchema& schema, const ArrowArray& table)
      : table_(schema, table), end_(Options(schema).text("end")) {
    // Deeper fields have the user's own metadata, which holds no options.
    for (int64_t i = 0; i < schema.n_children; i++) {
      table_.children[i].is_rendered = Options(*schema.children[i]).has("rendered");
    }
  }

  void write_record(int64_t row, Buffer& out) {
    write_value(table_, row, out);
    out.append(end_);
  }

 private:
  struct Column {
    Column(const ArrowSchema& schema, const ArrowArray& array)
        : view(schema, array), escaped(view.characters, {}) {
      const Text name = schema.name ? schema.name : "";
      Finder<IsEscapedInJson> in_name(name, {});
      write_string(name, name, in_name, key);
      key.push(':');
      key_size = key.size();
      key.fill_to(key_size + Buffer::SHORT, ' ');
      children.reserve(schema.n_children);
      for (int64_t i = 0; i < schema.n_children; i++) {
        children.emplace_back(*schema.children[i], *array.children[i]);
      }
    }

    View view;
    Finder<IsEscapedInJson> escaped;
    bool is_rendered = false;  // by Python, as JSON
    Buffer key;                // with its colon, and then padding that makes it quick to copy
    size_t key_size;
    std::vector<Column> children;
  };

  static void write_value(Column& column, int64_t row, Buffer& out) {
    const View& view = column.view;
    if (view.is_null(row)) return out.append("null");
    switch (view.type.kind) {
      case Kind::Struct: return write_object(column, row, out);
      case Kind::List: return write_array(column, row, out);
      case Kind::Text:
        if (column.is_rendered) return out.append(view.text(row), view.characters);
        return write_string(view.text(row), view.characters, column.escaped, out);
      case Kind::Date:
      case Kind::Timestamp: {
        char* start = print(out.room(LONGEST_PRINTED + 2), "\"");
        return out.written_to(print(print_value(start, view, row), "\""));
      }
      default:
        require(view.type.kind != Kind::Float || std::isfinite(view.value<double>(row)));
        out.written_to(print_value(out.room(LONGEST_PRINTED), view, row));
    }
  }

  static void write_object(Column& column, int64_t row, Buffer& out) {
    out.push('{');
    for (Column& child : column.children) {
      if (&child != column.children.data()) out.push(',');
      const Text padded(child.key.data(), child.key.size());
      out.append(padded.substr(0, child.key_size), padded);
      write_value(child, column.view.offset + row, out);
    }
    out.push('}');
  }

  static void write_array(Column& column, int64_t row, Buffer& out) {
    const int64_t first = column.view.start(row), end = column.view.start(row + 1);
    out.push('[');
    for (int64_t element = first; element < end; element++) {
      if (element > first) out.push(',');
      write_value(column.children.front(), element, out);
    }
    out.push(']');
  }

  // `text` lies within `all`, which `escaped` searches.
  static void write_string(Text text, Text all, Finder<IsEscapedInJson>& escaped, Buffer& out) {
    size_t from = text.data() - all.data();
    const size_t end = from + text.size();
    out.push('"');
    for (;;) {
      const size_t mark = escaped.find(from, end);
      out.append(Text(all.data() + from, mark - from), all);
      if (mark == end) return out.push('"');
      write_escape(all[mark], out);
      from = mark + 1;
    }
  }

  static void write_escape(char c, Buffer& out) {
    out.push('\\');
    if (const size_t known = JSON_ESCAPED.find(c); known != Text::npos) {
      return out.push(JSON_LETTERS[known]);
    }
    out.append(c < 16 ? "u000" : "u001");
    out.push("0123456789abcdef"[c % 16]);
  }

  Column table_;
  const Text end_;
};
