// Numbers, dates and booleans as text, byte for byte as `as_text` in render.py gives them.
// Each function writes at `out`, and gives the place where it stopped.
#pragma once

#include "calendar.h"
#include "numbers.h"

inline constexpr size_t LONGEST_PRINTED = 64;

inline char* print(char* out, Text text) { return std::copy(text.begin(), text.end(), out); }

template <class Integer>
char* print_integer(char* out, Integer value) {
  return std::to_chars(out, out + INTEGER_DIGITS + 2, value).ptr;
}

// With zeros before it, to make `size` digits.
inline char* print_padded(char* out, uint32_t value, int size) {
  for (int i = size - 1; i >= 0; i--, value /= 10) out[i] = char('0' + value % 10);
  return out + size;
}

// With no zeros at its end, but at least one digit.
inline char* print_fraction(char* out, uint32_t value, int places) {
  char* end = print_padded(out, value, places);
  while (end > out + 1 && end[-1] == '0') end--;
  return end;
}

inline char* print_float(char* out, double value) {
  if (std::isnan(value)) return print(out, "nan");
  if (std::signbit(value)) *out++ = '-';
  value = std::fabs(value);
  if (std::isinf(value)) return print(out, "inf");
  if (value < 1e9) {
    // If FLOAT_DIGITS or fewer give this float back, they are its shortest form.
    const int64_t millionths = int64_t(value * 1e6 + 0.5);
    if (double(millionths) / 1e6 == value) {
      out = print(print_integer(out, millionths / 1000000), ".");
      return print_fraction(out, uint32_t(millionths % 1000000), 6);
    }
  }
  char* const limit = out + LONGEST_PRINTED / 2;
  if (1e-6 <= value && value < 1e10) {
    out = std::to_chars(out, limit, value, std::chars_format::fixed).ptr;
    return value == double(int64_t(value)) ? print(out, ".0") : out;
  }
  out = std::to_chars(out, limit, value, std::chars_format::scientific).ptr;
  if (out[-2] != '0' || is_digit(out[-3])) return out;
  out[-2] = out[-1];  // 1e-07 is written 1e-7
  return out - 1;
}

inline char* print_decimal(char* out, Int128 value, int scale) {
  if (value.is_negative()) {
    *out++ = '-';
    value.negate();
  }
  char all[45], *first = std::end(all);
  do print_padded(first -= 9, value.divide(1000000000), 9);
  while (!value.is_zero());
  while (first + 1 < std::end(all) && *first == '0') first++;
  const Text digits(first, std::end(all) - first);
  const int whole = int(digits.size()) - scale;
  if (!scale) return print(out, digits);
  if (whole > 0)
    return print(print(print(out, digits.substr(0, whole)), "."), digits.substr(whole));
  if (whole > -6) return print(std::fill_n(print(out, "0."), -whole, '0'), digits);
  *out++ = digits.front();
  if (digits.size() > 1) out = print(print(out, "."), digits.substr(1));
  return print_integer(print(out, "E"), whole - 1);
}

inline char* print_date(char* out, int64_t days) {
  require(FIRST_DAY <= days && days <= LAST_DAY);
  const Date date = Date::after(days);
  out = print(print_padded(out, date.year, 4), "-");
  out = print(print_padded(out, date.month, 2), "-");
  return print_padded(out, date.day, 2);
}

// The quotient, rounded down, and the rest.
template <int64_t DIVISOR>
std::pair<int64_t, uint32_t> divided(int64_t value) {
  const int64_t rest = value % DIVISOR;
  return {value / DIVISOR - (rest < 0), uint32_t(rest < 0 ? rest + DIVISOR : rest)};
}

inline char* print_timestamp(char* out, int64_t value, const Type& type) {
  const auto [seconds, fraction] = type.scale == 6   ? divided<1000000>(value)
                                   : type.scale == 9 ? divided<1000000000>(value)
                                   : type.scale == 3 ? divided<1000>(value)
                                                     : divided<1>(value);
  const auto [days, clock] = divided<SECONDS_A_DAY>(seconds);
  out = print(print_date(out, days), "T");
  out = print(print_padded(out, clock / 3600, 2), ":");
  out = print(print_padded(out, clock / 60 % 60, 2), ":");
  out = print_padded(out, clock % 60, 2);
  if (fraction) out = print_fraction(print(out, "."), fraction, type.scale);
  return type.is_zoned ? print(out, "Z") : out;
}

template <class Signed>
char* print_integer_at(char* out, const View& column, int64_t row) {
  if (!column.type.is_unsigned) return print_integer<int64_t>(out, column.value<Signed>(row));
  return print_integer<uint64_t>(out, column.value<std::make_unsigned_t<Signed>>(row));
}

// A value that is neither null, nor text, nor nested. It takes under LONGEST_PRINTED bytes.
inline char* print_value(char* out, const View& column, int64_t row) {
  switch (column.type.kind) {
    case Kind::Boolean: return column.boolean(row) ? print(out, "true") : print(out, "false");
    case Kind::Float: return print_float(out, column.value<double>(row));
    case Kind::Decimal: return print_decimal(out, column.value<Int128>(row), column.type.scale);
    case Kind::Date: return print_date(out, column.value<int32_t>(row));
    case Kind::Timestamp: return print_timestamp(out, column.value<int64_t>(row), column.type);
    case Kind::Integer:
      return column.type.width == 8   ? print_integer_at<int64_t>(out, column, row)
             : column.type.width == 4 ? print_integer_at<int32_t>(out, column, row)
             : column.type.width == 2 ? print_integer_at<int16_t>(out, column, row)
                                      : print_integer_at<int8_t>(out, column, row);
    default: decline();
  }
}
