// Written dates and times, in ISO 8601 or in a format of Python's strptime.
#pragma once

#include <initializer_list>

#include "calendar.h"
#include "numbers.h"

struct Moment {
  Date date;
  int hour = 0, minute = 0, second = 0;
  uint64_t fraction = 0;  // of a second, in so many `places`
  int places = 0;
  int offset = 0;  // in minutes east of UTC
  bool has_clock = false, has_zone = false;
  bool is_half_day = false, is_afternoon = false;
};

// The `size` digits at `from`, or a negative number if they are not all there.
inline int digits_at(Text text, size_t from, size_t size) {
  if (from + size > text.size()) return -1;
  int value = 0;
  bool are_digits = true;
  for (size_t i = from; i < from + size; i++) {
    are_digits &= is_digit(text[i]);
    value = 10 * value + (text[i] - '0');
  }
  return are_digits ? value : -1;
}

inline bool read_zone(Text text, Moment& moment) {
  moment.has_zone = true;
  if (text == "Z") return true;
  const bool has_colon = text.size() == 6 && text[3] == ':';
  if (text.size() != 3 && text.size() != 5 && !has_colon) return false;
  const int hours = digits_at(text, 1, 2);
  const int minutes = text.size() == 3 ? 0 : digits_at(text, 3 + has_colon, 2);
  if (hours < 0 || hours > 23 || minutes < 0 || minutes > 59) return false;
  moment.offset = (text[0] == '-' ? -1 : 1) * (60 * hours + minutes);
  return text[0] == '+' || moment.offset < 0;
}

// As in 2024-01-31, 2024-01-31 10:00 or 2024-01-31T10:00:00.5+01:00.
inline bool read_iso(Text text, Moment& moment) {
  if (text.size() < 10 || text[4] != '-' || text[7] != '-' || text[0] == '0') return false;
  moment.date = {digits_at(text, 0, 4), digits_at(text, 5, 2), digits_at(text, 8, 2)};
  if (!moment.date.exists()) return false;
  if (text.size() == 10) return true;

  if (text.size() < 16 || (text[10] != 'T' && text[10] != ' ') || text[13] != ':') return false;
  moment.has_clock = true;
  moment.hour = digits_at(text, 11, 2);
  moment.minute = digits_at(text, 14, 2);
  text.remove_prefix(16);
  if (take_prefix(text, ":")) {
    if ((moment.second = digits_at(text, 0, 2)) < 0) return false;
    text.remove_prefix(2);
    if (take_prefix(text, ".")) {
      moment.places = int(scan_digits(text.data(), end_of(text), moment.fraction) - text.data());
      if (!moment.places) return false;
      text.remove_prefix(moment.places);
    }
  }
  return text.empty() || read_zone(text, moment);
}

// Matches as strptime's regular expression does, in English: each directive tries its longest
// reading first, and the first way to the format's end wins, even if text is left over.
class FormatMatcher {
 public:
  // `format` has a year, a month and a day, and no part twice.
  [[gnu::noinline]] static bool read(Text format, Text text, Moment& moment) {
    for (const char c : text) require(c >= ' ' && c <= '~');  // Python knows more digits and spaces
    FormatMatcher matcher;
    if (!matcher.match(format, text) || matcher.is_text_left_) return false;
    moment = matcher.moment_;
    if (moment.is_half_day) moment.hour = moment.hour % 12 + 12 * moment.is_afternoon;
    return moment.date.exists();
  }

 private:
  static char lower(char c) { return c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c; }

  bool match(Text format, Text text) {
    while (!format.empty() && format[0] != '%') {
      if (text.empty() || lower(text[0]) != lower(format[0])) return false;
      const bool is_gap = format[0] == ' ';  // any spaces match any spaces
      format.remove_prefix(1);
      text.remove_prefix(1);
      while (is_gap && take_prefix(format, " ")) continue;
      while (is_gap && take_prefix(text, " ")) continue;
    }
    if (!format.empty()) {
      require(format.size() > 1);
      return match_directive(format[1], format.substr(2), text);
    }
    is_text_left_ = !text.empty();
    return true;
  }

  bool match_directive(char directive, Text format, Text text) {
    const auto number = [&](int& into, size_t size, int least, int most) {
      into = digits_at(text, 0, size);
      return least <= into && into <= most && match(format, text.substr(size));
    };
    const auto one_or_two_digits = [&](int& into, int least, int most) {
      return number(into, 2, least, most) || number(into, 1, least, 9);
    };
    const auto word = [&](int& into, std::initializer_list<Text> words, bool is_short) {
      into = 0;
      for (Text each : words) {
        into++;
        if (is_short) each = each.substr(0, 3);
        const auto is_same = [](char wanted, char found) { return wanted == lower(found); };
        if (text.size() >= each.size() &&
            std::equal(each.begin(), each.end(), text.begin(), is_same)) {
          return match(format, text.substr(each.size()));
        }
      }
      return false;
    };
    Moment& moment = moment_;
    moment.has_clock |= Text("HIMSf").find(directive) != Text::npos;
    int found = 0;
    switch (directive) {
      case 'Y': return number(moment.date.year, 4, 0, 9999);
      case 'y':
        if (!number(found, 2, 0, 99)) return false;
        moment.date.year = found + (found < 69 ? 2000 : 1900);
        return true;
      case 'm': return one_or_two_digits(moment.date.month, 1, 12);
      case 'd':
        require(!starts_with(text, " "));  // which may stand for a zero
        return one_or_two_digits(moment.date.day, 1, 31);
      case 'H': require(!starts_with(text, " ")); return one_or_two_digits(moment.hour, 0, 23);
      case 'I':
        require(!starts_with(text, " "));
        moment.is_half_day = true;
        return one_or_two_digits(moment.hour, 1, 12);
      case 'M': return one_or_two_digits(moment.minute, 0, 59);
      case 'S': return one_or_two_digits(moment.second, 0, 61);
      case 'f':
        for (moment.places = 6; moment.places; moment.places--) {
          if (!number(found, moment.places, 0, 999999)) continue;
          moment.fraction = found;
          return true;
        }
        return false;
      case 'p':
        if (!word(found, {"am", "pm"}, false)) return false;
        moment.is_afternoon = found == 2;
        return true;
      case 'b':
      case 'B':
        return word(moment.date.month,
                    {"january", "february", "march", "april", "may", "june", "july", "august",
                     "september", "october", "november", "december"},
                    directive == 'b');
      case 'a':
      case 'A':
        return word(found,
                    {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"},
                    directive == 'a');
      default: decline();
    }
  }

  Moment moment_;
  bool is_text_left_ = false;
};

// False, with nothing added, unless the type of `out` holds all of `moment`.
inline bool add_moment(const Moment& moment, Builder& out) {
  if (out.type.kind == Kind::Date) {
    if (!moment.has_clock) out.add_integer(moment.date.days());
    return !moment.has_clock;
  }
  const int scale = out.type.scale, year = moment.date.year;
  if (unsigned(moment.hour) > 23 || unsigned(moment.minute) > 59 || moment.second > 59)
    return false;
  if (moment.has_zone != out.type.is_zoned || moment.places > scale) return false;
  if (scale == 9 && (year < 1678 || year > 2261)) return false;  // beyond 64 bits
  const int minutes = 60 * moment.hour + moment.minute - moment.offset;
  const int64_t seconds = SECONDS_A_DAY * moment.date.days() + 60 * minutes + moment.second;
  const int64_t fraction = int64_t(moment.fraction) * TEN.integers[scale - moment.places];
  out.add_integer(seconds * TEN.integers[scale] + fraction);
  return true;
}
