// Written numbers as integers, floats and decimals, only where no digit is lost.
// notation.py and floats.py define what they mean.
#pragma once

#include <cfloat>
#include <charconv>
#include <cmath>
#include <limits>
#include <string>

#include "builder.h"

using FloatLimits = std::numeric_limits<double>;

static_assert(FLT_EVAL_METHOD == 0, "Each operation on doubles must round to a double.");

inline constexpr int FLOAT_DIGITS = 15;    // so many always survive a trip through a float
inline constexpr int MOST_PRINTED = 17;    // so many tell any two floats apart
inline constexpr int INTEGER_DIGITS = 19;  // so many always fit in 64 bits with no sign
inline constexpr int EXACT_POWERS = 22;    // the last power of ten that is a float

inline constexpr struct PowersOfTen {
  double floats[EXACT_POWERS + 1] = {1};
  int64_t integers[INTEGER_DIGITS] = {1};
  constexpr PowersOfTen() {
    for (int i = 1; i <= EXACT_POWERS; i++) floats[i] = 10 * floats[i - 1];
    for (int i = 1; i < INTEGER_DIGITS; i++) integers[i] = 10 * integers[i - 1];
  }
} TEN;

// A decimal's digits, in two's complement, lowest part first.
struct Int128 {
  uint32_t parts[4] = {};

  void multiply_and_add(uint32_t factor, uint64_t carry) {
    for (uint32_t& part : parts) {
      carry += uint64_t(part) * factor;
      part = uint32_t(carry);
      carry >>= 32;
    }
  }

  // Gives the remainder.
  uint32_t divide(uint32_t divisor) {
    uint64_t rest = 0;
    for (int i = 3; i >= 0; i--) {
      rest = rest << 32 | parts[i];
      parts[i] = uint32_t(rest / divisor);
      rest %= divisor;
    }
    return uint32_t(rest);
  }

  void negate() {
    for (uint32_t& part : parts) part = ~part;
    multiply_and_add(1, 1);
  }

  bool is_negative() const { return parts[3] >> 31; }
  bool is_zero() const { return !(parts[0] | parts[1] | parts[2] | parts[3]); }
};

enum class Grammar {
  Inferred,  // 007 and 12E3 are codes
  Declared,  // they are numbers, and a float may round
  Json,
};

// The number `digits` / 10 ^ `places`.
struct Number {
  Text text;
  bool is_negative = false, has_point = false, has_exponent = false;
  uint64_t digits = 0;  // meaningless if there are more than INTEGER_DIGITS
  int64_t count = 0;    // of the digits, less the zeros that lead them
  int64_t places = 0;
};

// Eight bytes of text as one word, worked on side by side. The first is the lowest.
struct EightBytes {
  static constexpr uint64_t EACH = 0x0101010101010101;

  explicit EightBytes(const char* from) : digits(load<uint64_t>(from) ^ EACH * '0') {}

  // Leaves the first `count`, of 1 to 8, with zeros before them.
  void keep(size_t count) { digits <<= 64 - 8 * count; }

  bool are_digits() const { return !(((digits + EACH * (0x80 - 10)) | digits) & EACH * 0x80); }

  uint64_t value() const {
    const uint64_t twos = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
    const uint64_t fours = (twos * 100 + (twos >> 16)) & 0x0000ffff0000ffff;
    return (fours * 10000 + (fours >> 32)) & 0xffffffff;
  }

  uint64_t digits;
};

// Most integers are short and plain, and this reads those with no loop. `text` lies within `whole`.
inline bool read_short_integer(Text text, Text whole, int64_t& value) {
  if (end_of(whole) - text.data() < 9) return false;
  const bool is_negative = *text.data() == '-';
  const size_t count = text.size() - is_negative;
  if (count - 1 >= 8) return false;
  EightBytes bytes(text.data() + is_negative);
  const bool has_odd_zero = ((bytes.digits & 0xff) == 0) & (text.size() > 1);
  bytes.keep(count);
  value = int64_t(bytes.value()) * (1 - 2 * is_negative);
  return bytes.are_digits() && !has_odd_zero;
}

inline const char* scan_digits(const char* at, const char* end, uint64_t& value) {
  uint64_t sum = value;
  for (; end - at >= 8 && EightBytes(at).are_digits(); at += 8) {
    sum = 100000000 * sum + EightBytes(at).value();
  }
  for (; at < end && is_digit(*at); at++) sum = 10 * sum + uint64_t(*at - '0');
  value = sum;
  return at;
}

inline const char* skip_zeros(const char* at, const char* end) {
  while (at < end && *at == '0') at++;
  return at;
}

// Reads the number that `text` starts with. False if there is none, or if it is an odd one.
inline bool scan_number(Text text, Grammar grammar, Number& number) {
  const char *at = text.data(), *end = end_of(text);
  number.is_negative = at < end && *at == '-';
  const char* whole = at + number.is_negative;
  const char* significant = skip_zeros(whole, end);
  at = scan_digits(significant, end, number.digits);
  number.count = at - significant;
  if (at == whole && (grammar == Grammar::Json || at == end || *at != '.')) return false;
  if (significant > whole && at > whole + 1 && grammar != Grammar::Declared) return false;

  if (at < end && *at == '.') {
    const char* fraction = at + 1;
    significant = number.count ? fraction : skip_zeros(fraction, end);
    at = scan_digits(significant, end, number.digits);
    if (at == fraction) return false;
    number.has_point = true;
    number.count += at - significant;
    number.places = at - fraction;
  }
  if (at < end && (*at == 'e' || *at == 'E')) {
    const bool is_capital = *at++ == 'E';
    const char sign = at < end && (*at == '+' || *at == '-') ? *at++ : 0;
    if (is_capital && !sign && !number.has_point && grammar == Grammar::Inferred) return false;
    const char* first = at;
    uint64_t exponent = 0;
    at = scan_digits(first, end, exponent);
    if (at == first || at > first + 3) return false;
    number.has_exponent = true;
    number.places += sign == '-' ? int64_t(exponent) : -int64_t(exponent);
  }
  number.text = Text(text.data(), at - text.data());
  return true;
}

// The digits with no zero at either end, and how many of them stand before the point.
inline std::pair<std::string, int64_t> significant(const Number& number) {
  std::string digits;
  for (const char c : number.text.substr(0, number.text.find_first_of("eE"))) {
    if (is_digit(c) && (c != '0' || !digits.empty())) digits += c;
  }
  digits.erase(digits.find_last_not_of('0') + 1);
  return {digits, number.count - number.places};
}

// True if `value` is printed as `number`: in its shortest form, or to as many digits.
[[gnu::noinline]] inline bool prints_as(double value, const Number& number) {
  value = std::fabs(value);
  if (number.count <= MOST_PRINTED && 0 <= number.places && number.places <= EXACT_POWERS) {
    const double power = TEN.floats[number.places], product = value * power;
    const double lost_in_product = std::fma(value, power, -product);
    const int64_t whole = int64_t(product);
    const double distance = double(whole - int64_t(number.digits)) + (product - double(whole));
    if (std::fabs(distance + lost_in_product) < 0.499) return true;
  }
  const auto is_same = [&](auto... precision) {
    char text[32];
    const char* end =
        std::to_chars(text, std::end(text), value, std::chars_format::scientific, precision...).ptr;
    Number printed;
    return scan_number(Text(text, end - text), Grammar::Json, printed) &&
           significant(printed) == significant(number);
  };
  return is_same() || (number.count <= MOST_PRINTED && is_same(int(number.count) - 1));
}

// A long whole number must never be rounded. Past the last of the floats that are one apart, it is
// taken for a float only if it is written as one.
inline bool is_whole_float(const Number& number) {
  constexpr uint64_t LAST_IN_STEP = uint64_t(1) << FloatLimits::digits;
  return number.count <= MOST_PRINTED && uint64_t(double(number.digits)) == number.digits &&
         (number.has_exponent || number.digits <= LAST_IN_STEP);
}

inline bool add_float(const Number& number, Grammar grammar, Builder& out) {
  const bool is_short = number.count <= FLOAT_DIGITS;
  if (is_short ? 0 <= number.places && number.places <= EXACT_POWERS
               : !number.places && is_whole_float(number)) {
    // Both are exact, so the quotient is the nearest float.
    const double value = double(int64_t(number.digits)) / TEN.floats[number.places];
    const bool is_integer_zero = grammar == Grammar::Json && number.text == "-0";
    out.add(number.is_negative && !is_integer_zero ? -value : value);
    return true;
  }
  if (!number.places) return false;
  double value = 0;
  const auto result = std::from_chars(number.text.data(), end_of(number.text), value);
  if (result.ec != std::errc() || (number.count && value == 0) || std::isinf(value)) return false;
  const bool survives = is_short && std::fpclassify(value) != FP_SUBNORMAL;
  if (!survives && grammar != Grammar::Declared && !prints_as(value, number)) return false;
  out.add(value);
  return true;
}

inline bool add_integer(const Number& number, Builder& out) {
  const uint64_t all_bits = ~uint64_t(0) >> (64 - 8 * out.type.width);
  const uint64_t most = !out.type.is_unsigned ? all_bits / 2 + number.is_negative
                        : number.is_negative  ? 0
                                              : all_bits;
  if (number.has_point || number.has_exponent) return false;
  if (number.count > INTEGER_DIGITS || number.digits > most) return false;
  out.add_integer(int64_t(number.is_negative ? 0 - number.digits : number.digits));
  return true;
}

inline bool add_decimal(Number number, Grammar grammar, Builder& out) {
  if (number.has_exponent) {  // as in 0E-8, which is how Python, Java and Arrow print a zero
    if (grammar != Grammar::Declared) return false;
    number.text = number.text.substr(0, number.text.find_first_of("eE"));
  }
  // Spare zeros would widen a type that was inferred.
  while (grammar == Grammar::Declared && number.places > out.type.scale && !number.text.empty() &&
         number.text.back() == '0') {
    number.text.remove_suffix(1);
    number.places--;
    number.count -= number.count > 0;
  }
  const int64_t missing_places = out.type.scale - number.places;
  if (missing_places < 0) return false;
  const int64_t count = number.has_point ? number.count : std::max<int64_t>(number.count, 1);
  if (count + missing_places > out.type.precision) return false;
  Int128 value;
  for (const char c : number.text) {
    if (is_digit(c)) value.multiply_and_add(10, c - '0');
  }
  for (int64_t i = 0; i < missing_places; i++) value.multiply_and_add(10, 0);
  if (number.is_negative) value.negate();
  out.add(value);
  return true;
}

// False, with nothing added, unless the type of `out` holds `number`.
inline bool add_number(const Number& number, Grammar grammar, Builder& out) {
  if (out.type.kind == Kind::Float) return add_float(number, grammar, out);
  // -0 is an integer in JSON and a float in CSV.
  if (number.is_negative && !number.count && !number.has_point) return false;
  switch (out.type.kind) {
    case Kind::Integer: return add_integer(number, out);
    case Kind::Decimal: return add_decimal(number, grammar, out);
    default: return false;
  }
}
