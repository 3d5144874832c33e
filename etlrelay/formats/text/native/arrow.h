// Arrow's C data interface, by which all arrays, types and options cross from and to Python.
// https://arrow.apache.org/docs/format/CDataInterface.html
#pragma once

#include <charconv>
#include <utility>
#include <vector>

#include "bytes.h"

struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  ArrowSchema **children, *dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray **children, *dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

enum class Kind { Null, Boolean, Integer, Float, Decimal, Date, Timestamp, Text, List, Struct };

// Removes a whole number from the start of `text`, and the one byte after it.
inline int take_number(Text& text) {
  int number = 0;
  const auto [stop, error] = std::from_chars(text.data(), end_of(text), number);
  require(error == std::errc());
  text.remove_prefix(std::min(text.size(), size_t(stop - text.data()) + 1));
  return number;
}

struct Type {
  Kind kind;
  int width = 0;  // in bytes: of a value or, for text and lists, of an offset
  bool is_unsigned = false;
  int precision = 0;
  int scale = 0;  // digits after the point, of a decimal or of a timestamp's seconds
  bool is_zoned = false;
};

inline Type type_of(const ArrowSchema& schema) {
  static constexpr std::pair<Text, Type> SIMPLE[] = {
      {"n", {Kind::Null}},       {"b", {Kind::Boolean}},
      {"c", {Kind::Integer, 1}}, {"C", {Kind::Integer, 1, true}},
      {"s", {Kind::Integer, 2}}, {"S", {Kind::Integer, 2, true}},
      {"i", {Kind::Integer, 4}}, {"I", {Kind::Integer, 4, true}},
      {"l", {Kind::Integer, 8}}, {"L", {Kind::Integer, 8, true}},
      {"g", {Kind::Float, 8}},   {"tdD", {Kind::Date, 4}},
      {"u", {Kind::Text, 4}},    {"U", {Kind::Text, 8}},
      {"+l", {Kind::List, 4}},   {"+L", {Kind::List, 8}},
      {"+s", {Kind::Struct}},
  };
  Text format = schema.format;
  require(!schema.dictionary);
  for (const auto& [code, type] : SIMPLE) {
    if (format == code) return type;
  }
  if (take_prefix(format, "ts")) {  // as in "tsu:UTC"
    Type type{Kind::Timestamp, 8};
    type.scale = 3 * int(Text("smun").find(format.front()));
    type.is_zoned = format.size() > 2;
    return type;
  }
  require(take_prefix(format, "d:"));  // as in "d:38,2"
  Type type{Kind::Decimal, 16};
  type.precision = take_number(format);
  type.scale = take_number(format);
  require((format.empty() || format == "128") && 0 <= type.scale && type.scale <= type.precision);
  return type;
}

// The metadata of a field or a schema. A key may come several times.
class Options {
 public:
  explicit Options(const ArrowSchema& schema) {
    const char* at = schema.metadata;
    if (!at) return;
    const auto next_size = [&] { return load<int32_t>(std::exchange(at, at + 4)); };
    const auto next_text = [&] {
      const int32_t size = next_size();
      return Text(std::exchange(at, at + size), size);
    };
    for (int32_t left = next_size(); left > 0; left--) {
      const Text key = next_text();
      pairs_.emplace_back(key, next_text());
    }
  }

  std::vector<Text> all(Text key) const {
    std::vector<Text> values;
    for (const auto& [name, value] : pairs_) {
      if (name == key) values.push_back(value);
    }
    return values;
  }

  Text text(Text key, Text otherwise = "") const {
    const std::vector<Text> values = all(key);
    return values.empty() ? otherwise : values.front();
  }

  bool has(Text key) const { return !all(key).empty(); }

  int number(Text key) const {
    Text value = text(key);
    return take_number(value);
  }

 private:
  std::vector<std::pair<Text, Text>> pairs_;
};

// An array from Python, with access by row.
class View {
 public:
  View(const ArrowSchema& schema, const ArrowArray& array)
      : type(type_of(schema)), offset(array.offset), length(array.length) {
    const auto buffer = [&](int index) {
      return index < array.n_buffers ? static_cast<const char*>(array.buffers[index]) : nullptr;
    };
    validity_ = array.null_count ? buffer(0) : nullptr;
    values_ = buffer(1);
    if (type.kind == Kind::Text && length && buffer(2)) characters = Text(buffer(2), start(length));
  }

  bool is_null(int64_t row) const {
    return type.kind == Kind::Null || (validity_ && !bit(validity_, offset + row));
  }

  bool boolean(int64_t row) const { return bit(values_, offset + row); }

  template <class T>
  T value(int64_t row) const {
    return load<T>(values_ + (offset + row) * sizeof(T));
  }

  // Where the bytes of a text start, or the elements of a list.
  int64_t start(int64_t row) const {
    return type.width == 4 ? value<int32_t>(row) : value<int64_t>(row);
  }

  Text text(int64_t row) const {
    return Text(characters.data() + start(row), start(row + 1) - start(row));
  }

  const Type type;
  const int64_t offset, length;
  Text characters = "";  // of all the rows

 private:
  static bool bit(const char* bits, int64_t index) { return bits[index >> 3] >> (index & 7) & 1; }

  const char *validity_, *values_;
};
