// Between dates and days since 1970, for the years 1 to 9999.
// Years start in March here, so that a leap day is the last of its year.
#pragma once

#include <cstdint>

inline constexpr int64_t SECONDS_A_DAY = 86400;
inline constexpr int64_t FIRST_DAY = -719162, LAST_DAY = 2932896;
inline constexpr int DAYS_BEFORE_1970 = 719468;  // from the first of March in the year 0

struct Date {
  int year = 0, month = 0, day = 0;

  bool exists() const {
    static constexpr int LENGTHS[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (year < 1 || month < 1 || month > 12 || day < 1) return false;
    if (day <= LENGTHS[month - 1]) return true;
    return month == 2 && day == 29 && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  }

  int64_t days() const {
    const unsigned years = year - (month < 3), months = (month + 9) % 12;
    const unsigned leap_days = years / 4 - years / 100 + years / 400;
    return int64_t(365 * years + leap_days + (153 * months + 2) / 5 + day - 1) - DAYS_BEFORE_1970;
  }

  static Date after(int64_t days) {
    constexpr unsigned DAYS_IN_400_YEARS = 146097, DAYS_IN_4_YEARS = 1461;
    unsigned rest = unsigned(days + DAYS_BEFORE_1970);
    const unsigned centuries = (4 * rest + 3) / DAYS_IN_400_YEARS;
    rest -= DAYS_IN_400_YEARS * centuries / 4;
    const unsigned years = (4 * rest + 3) / DAYS_IN_4_YEARS;
    rest -= DAYS_IN_4_YEARS * years / 4;
    const unsigned months = (5 * rest + 2) / 153;
    rest -= (153 * months + 2) / 5;
    return {int(100 * centuries + years + (months > 9)), int((months + 2) % 12 + 1), int(rest + 1)};
  }
};
