// The text of one cell as a value of its column's type, in the column's notation.
#pragma once

#include "moments.h"

class CellReader {
 public:
  CellReader(const Options& options, const Type& type)
      : grammar_(options.has("declared") ? Grammar::Declared : Grammar::Inferred),
        null_values_(options.all("null_value")),
        date_formats_(options.all("date_format")),
        thousands_(options.all("thousands")),
        decimal_(options.text("decimal", ".").front()),
        has_signs_(options.has("signs")),
        dot_may_group_(options.has("dot_may_group")),
        has_plain_marks_(decimal_ == '.' && thousands_.empty()) {
    const auto has_digit = [](Text text) {
      return std::any_of(text.begin(), text.end(), is_digit);
    };
    takes_any_integer_ = type.kind == Kind::Integer && type.width == 8 && !type.is_unsigned &&
                         std::none_of(null_values_.begin(), null_values_.end(), has_digit);
  }

  // `text` lies within `whole`.
  void add(Text text, Text whole, Builder& out) {
    int64_t value;
    if (takes_any_integer_ && read_short_integer(text, whole, value)) return out.add(value);
    add(text, out);
  }

 private:
  [[gnu::noinline, gnu::flatten]] void add(Text text, Builder& out) {
    while (!text.empty() && text.front() == ' ') text.remove_prefix(1);
    while (!text.empty() && text.back() == ' ') text.remove_suffix(1);
    if (!text.empty() && !is_among(text, null_values_)) {
      if (add_value(text, out)) return;
      require(is_among(text, {"NA", "N/A", "n/a", "null", "NULL"}));
    }
    out.add_null();
  }

  template <class Texts = std::initializer_list<Text>>
  static bool is_among(Text text, const Texts& texts) {
    for (const Text each : texts) {
      if (each == text) return true;
    }
    return false;
  }

  bool add_value(Text text, Builder& out) {
    switch (out.type.kind) {
      case Kind::Boolean: return add_boolean(text, out);
      case Kind::Date:
      case Kind::Timestamp: return add_date_or_time(text, out);
      default: return add_digits(text, out) || add_special_float(text, out);
    }
  }

  bool add_boolean(Text text, Builder& out) const {
    bool value = is_among(text, {"true", "True", "TRUE"});
    if (!value && !is_among(text, {"false", "False", "FALSE"})) {
      if (grammar_ != Grammar::Declared) return false;
      value = is_among(text, {"1", "t", "T", "y", "Y", "yes", "Yes"});
      if (!value && !is_among(text, {"0", "f", "F", "n", "N", "no", "No"})) return false;
    }
    out.add_boolean(value);
    return true;
  }

  bool add_date_or_time(Text text, Builder& out) const {
    for (const Text format : date_formats_) {
      if (Moment moment; FormatMatcher::read(format, text, moment)) return add_moment(moment, out);
    }
    Moment moment;
    if (!read_iso(text, moment)) return false;
    // Unless the user has asked for it, a column in UTC would lose another offset.
    return (!moment.offset || grammar_ == Grammar::Declared) && add_moment(moment, out);
  }

  bool add_digits(Text text, Builder& out) {
    if (!has_plain_marks_ || (has_signs_ && !is_digit(text.front())))
      text = in_plain_spelling(text);
    Number number;
    if (!scan_number(text, grammar_, number) || number.text.size() != text.size()) return false;
    if (dot_may_group_ && number.places == 3) return false;
    return add_number(number, grammar_, out);
  }

  static bool add_special_float(Text text, Builder& out) {
    if (out.type.kind != Kind::Float) return false;
    if (is_among(text, {"nan", "NaN"})) {
      out.add(FloatLimits::quiet_NaN());
      return true;
    }
    const bool is_negative = take_prefix(text, "-");
    if (!is_among(text, {"inf", "Inf", "Infinity"})) return false;
    out.add(is_negative ? -FloatLimits::infinity() : FloatLimits::infinity());
    return true;
  }

  // As in -1234.5 for "−1.234,5". Empty if the marks do not stand where they should.
  [[gnu::noinline]] Text in_plain_spelling(Text text) {
    plain_.clear();
    if (take_prefix(text, "-") || (has_signs_ && take_prefix(text, "\xe2\x88\x92"))) {
      plain_.push('-');
    } else if (has_signs_) {
      take_prefix(text, "+");
    }
    const bool starts_with_zero = starts_with(text, "0");
    size_t group = copy_digits(text);
    if (group && take_thousands_mark(text)) {
      if (group > 3 || starts_with_zero) return "";
      do {
        group = copy_digits(text);
        if (group != 2 && group != 3) return "";  // India has groups of two
      } while (take_thousands_mark(text));
      if (group != 3 || !(text.empty() || text.front() == decimal_)) return "";
    }
    if (!text.empty()) {
      if (text.front() != decimal_ && text.front() != 'e' && text.front() != 'E') return "";
      plain_.push(text.front() == decimal_ ? '.' : text.front());
      plain_.append(text.substr(1));
    }
    return Text(plain_.data(), plain_.size());
  }

  size_t copy_digits(Text& text) {
    const size_t count = std::find_if_not(text.begin(), text.end(), is_digit) - text.begin();
    plain_.append(text.substr(0, count));
    text.remove_prefix(count);
    return count;
  }

  bool take_thousands_mark(Text& text) const {
    const auto take = [&](Text mark) { return take_prefix(text, mark); };
    return std::any_of(thousands_.begin(), thousands_.end(), take);
  }

  Grammar grammar_;
  std::vector<Text> null_values_, date_formats_, thousands_;
  char decimal_;
  bool has_signs_, dot_may_group_, has_plain_marks_, takes_any_integer_;
  Buffer plain_;
};
