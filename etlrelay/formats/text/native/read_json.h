// A block of JSON Lines as a table, if each record fits the types that are expected.
#pragma once

#include <string>
#include <unordered_map>

#include "json.h"
#include "numbers.h"

class JsonlReader {
 public:
  JsonlReader(const ArrowSchema& schema, Text block, int64_t lines)
      : block_(block),
        escaped_(block, {}),
        shape_(schema),
        table_(schema, std::min<size_t>(lines, block.size() / shape_.size) + 1),
        nulls_left_(NULLS_A_BYTE * int64_t(block.size() + shape_.size)) {}

  Builder read() && {
    for (; at_ < block_.size(); at_++) {
      if (ends_line(peek())) continue;
      read_object(shape_, table_);
      require(ends_line(peek()));
    }
    return std::move(table_);
  }

 private:
  // Every key takes room in every row, so a block of few bytes could take all memory.
  static constexpr int64_t NULLS_A_BYTE = 16;

  // How to find a type's children by their keys. Reading goes only as deep as this does.
  struct Shape {
    explicit Shape(const ArrowSchema& schema) {
      const Text name = schema.name ? schema.name : "";
      // Most files spell a key in the one plain way.
      const bool is_plain = std::none_of(name.begin(), name.end(), IsEscapedInJson());
      if (is_plain) spelling.append("\"").append(name).append("\":");
      for (int64_t i = 0; i < schema.n_children; i++) {
        size += children.emplace_back(*schema.children[i]).size;
        if (const char* key = schema.children[i]->name) require(places.emplace(key, i).second);
      }
    }

    std::string spelling;  // of its key and the colon, if that needs no escape
    std::vector<Shape> children;
    std::unordered_map<Text, size_t> places;
    size_t size = 1;  // of the whole tree
  };

  static bool ends_line(char c) { return c == '\n' || c == '\r'; }
  Text rest() const { return Text(block_.data() + at_, block_.size() - at_); }

  // The next byte that is no space. The end of the block is as the end of a line.
  char peek() {
    for (; at_ < block_.size(); at_++) {
      if (block_[at_] != ' ' && block_[at_] != '\t') return block_[at_];
    }
    return '\n';
  }

  bool take(char mark) {
    const bool is_there = peek() == mark;
    at_ += is_there;
    return is_there;
  }

  bool take(Text word) {
    const bool is_there = starts_with(rest(), word);
    at_ += is_there ? word.size() : 0;
    return is_there;
  }

  [[gnu::noinline, gnu::flatten]] void read_value(const Shape& shape, Builder& out) {
    if (peek() == 'n') {
      require(take("null"));
      return add_null(shape, out);
    }
    switch (out.type.kind) {
      case Kind::Struct: return read_object(shape, out);
      case Kind::List: return read_array(shape, out);
      case Kind::Text: read_string(out.characters); return out.end_text();
      case Kind::Boolean: {
        const bool value = take("true");
        require(value || take("false"));
        return out.add_boolean(value);
      }
      default: {
        Number number;
        if (!scan_number(rest(), Grammar::Json, number)) return read_special_float(out);
        require(add_number(number, Grammar::Json, out));
        at_ += number.text.size();
      }
    }
  }

  // These are not JSON, but Python writes and reads them.
  void read_special_float(Builder& out) {
    require(out.type.kind == Kind::Float);
    if (take("NaN")) return out.add(FloatLimits::quiet_NaN());
    const bool is_negative = take("-");
    require(take("Infinity"));
    out.add(is_negative ? -FloatLimits::infinity() : FloatLimits::infinity());
  }

  void add_null(const Shape& shape, Builder& out) {
    require((nulls_left_ -= int64_t(shape.size)) >= 0);
    out.add_null();
  }

  void read_array(const Shape& shape, Builder& out) {
    require(take('['));
    if (!take(']')) {
      do read_value(shape.children.front(), out.children.front());
      while (take(','));
      require(take(']'));
    }
    out.end_list();
  }

  [[gnu::noinline, gnu::flatten]] void read_object(const Shape& shape, Builder& out) {
    size_t found = 0;
    require(take('{'));
    if (!take('}')) {
      size_t place = 0;
      do {
        place = read_key(shape, place);
        require(out.children[place].length == out.length);  // or the key has come twice
        read_value(shape.children[place], out.children[place]);
        place++;
        found++;
      } while (take(','));
      require(take('}'));
    }
    for (size_t place = 0; found < shape.children.size(); place++) {
      if (out.children[place].length > out.length) continue;
      add_null(shape.children[place], out.children[place]);
      found++;
    }
    out.end_struct();
  }

  // Reads a key and its colon, and gives its place among the children.
  size_t read_key(const Shape& shape, size_t likely) {
    peek();
    if (likely < shape.children.size()) {
      const Text spelling = shape.children[likely].spelling;
      if (!spelling.empty() && take(spelling)) return likely;
    }
    key_.clear();
    read_string(key_);
    const auto known = shape.places.find(Text(key_.data(), key_.size()));
    require(known != shape.places.end() && take(':'));
    return known->second;
  }

  void read_string(Buffer& out) {
    require(take('"'));
    for (;;) {
      const size_t mark = escaped_.find(at_, block_.size());
      require(mark < block_.size());
      out.append(Text(block_.data() + at_, mark - at_), block_);
      at_ = mark + 1;
      if (block_[mark] == '"') return;
      require(block_[mark] == '\\' && at_ < block_.size());
      read_escape(out);
    }
  }

  [[gnu::noinline]] void read_escape(Buffer& out) {
    const char letter = block_[at_++];
    if (letter != 'u') {
      const size_t known = JSON_LETTERS.find(letter);
      require(known != Text::npos);
      return out.push(JSON_ESCAPED[known]);
    }
    uint32_t code = read_hex();
    if (0xd800 <= code && code < 0xe000) {  // half of a character, which needs its other half
      require(code < 0xdc00 && take("\\u"));
      const uint32_t low = read_hex();
      require(0xdc00 <= low && low < 0xe000);
      code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    static constexpr uint8_t FIRST_BITS[] = {0x00, 0xc0, 0xe0, 0xf0};  // of UTF-8, by length
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out.push(uint8_t(FIRST_BITS[more] | code >> 6 * more));
    while (more--) out.push(uint8_t(0x80 | (code >> 6 * more & 0x3f)));
  }

  uint32_t read_hex() {
    const Text digits = rest().substr(0, 4);
    uint32_t code = 0;
    require(std::from_chars(digits.data(), end_of(digits), code, 16).ptr - digits.data() == 4);
    at_ += 4;
    return code;
  }

  const Text block_;
  Finder<IsEscapedInJson> escaped_;
  const Shape shape_;
  Builder table_;
  int64_t nulls_left_;
  Buffer key_;
  size_t at_ = 0;
};
