// What reading and writing JSON share: the bytes that a string must escape.
#pragma once

#include "bytes.h"

struct IsEscapedInJson {
  bool operator()(char c) const { return (c == '"') | (c == '\\') | (uint8_t(c) < ' '); }
};

// Each of these bytes is escaped by a backslash and the letter at the same place.
inline constexpr Text JSON_ESCAPED = "\"\\\b\f\n\r\t/", JSON_LETTERS = "\"\\bfnrt/";
