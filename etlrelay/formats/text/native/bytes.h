// Bytes to read, bytes to write, and the way out for anything that the kernel is not sure of.
// Attributes from `gnu` are hints for speed, which other compilers pass over.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel is written for little-endian machines, as pyarrow's wheels are."
#endif

using Text = std::string_view;

// Ends the call with no result. Python then does the work, and words any error.
struct Declined {};

[[noreturn, gnu::noinline, gnu::cold]] inline void decline() { throw Declined(); }

inline void require(bool is_sure) {
  if (!is_sure) decline();
}

template <class T>
T load(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

inline const char* end_of(Text text) { return text.data() + text.size(); }

inline bool starts_with(Text text, Text prefix) {
  return text.size() >= prefix.size() && !std::memcmp(text.data(), prefix.data(), prefix.size());
}

// Removes `prefix` from `text`, if it is there.
inline bool take_prefix(Text& text, Text prefix) {
  if (!starts_with(text, prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

inline int trailing_zeros(uint64_t nonzero) {
#if defined(__GNUC__) && !defined(ETLRELAY_PORTABLE)
  return __builtin_ctzll(nonzero);
#else
  int count = 0;
  for (; !(nonzero & 1); nonzero >>= 1) count++;
  return count;
#endif
}

inline constexpr size_t WINDOW = 64;

// A bit for each of the WINDOW bytes from `start` on, set where `is_mark` holds. Compilers turn the
// test into vector instructions. Past the end of `text`, the bytes are zeros.
template <class IsMark>
[[gnu::noinline]] uint64_t marks_at(Text text, size_t start, IsMark is_mark) {
  char last[WINDOW], flags[WINDOW];
  const char* bytes = text.data() + start;
  if (const size_t left = text.size() - start; left < WINDOW) {
    std::memset(last, 0, WINDOW);
    bytes = static_cast<const char*>(std::memcpy(last, bytes, left));
  }
  for (size_t i = 0; i < WINDOW; i++) flags[i] = is_mark(bytes[i]);
  uint64_t marks = 0;
  for (size_t i = 0; i < WINDOW; i += 8) {
    // The product gathers the lowest bit of each of eight bytes in its highest byte.
    marks |= (load<uint64_t>(flags + i) * 0x0102040810204080 >> 56) << i;
  }
  return marks;
}

// Searches `text` for marks, and remembers the last window for the next search.
template <class IsMark>
class Finder {
 public:
  Finder(Text text, IsMark is_mark)
      : text_(text), is_mark_(is_mark), marks_(marks_at(text, 0, is_mark)) {}

  // The place of the first mark in [from, limit), or else `limit`.
  size_t find(size_t from, size_t limit) {
    for (; from < limit; from = window_ + WINDOW) {
      if (from - window_ >= WINDOW) marks_ = marks_at(text_, window_ = from, is_mark_);
      if (const uint64_t ahead = marks_ >> (from - window_)) {
        return std::min(from + trailing_zeros(ahead), limit);
      }
    }
    return limit;
  }

 private:
  Text text_;
  IsMark is_mark_;
  uint64_t marks_;
  size_t window_ = 0;
};

// Bytes that grow at their end. Every write goes through `room`.
class Buffer {
 public:
  static constexpr size_t SHORT = 32;

  explicit Buffer(size_t capacity = 0) { resize_to(capacity); }
  Buffer(Buffer&& other) noexcept
      : start_(std::exchange(other.start_, nullptr)), end_(other.end_), limit_(other.limit_) {}
  ~Buffer() { std::free(start_); }

  char* data() { return start_; }
  size_t size() const { return end_ - start_; }
  void clear() { end_ = start_; }

  // A little spare room is kept, so that the allocator can use the same memory for the next block.
  void shrink() {
    if (size_t(limit_ - end_) > size() / 4) resize_to(size());
  }

  // Where to write up to `most` bytes. `written_to` then takes the place where they end.
  char* room(size_t most) {
    if (size_t(limit_ - end_) < most) resize_to(size() + std::max(size(), most));
    return end_;
  }

  void written_to(char* end) { end_ = end; }

  template <class T>
  void push(T value) {
    std::memcpy(room(sizeof value), &value, sizeof value);
    end_ += sizeof value;
  }

  void append(Text text) {
    std::memcpy(room(text.size()), text.data(), text.size());
    end_ += text.size();
  }

  // `part` lies within `whole`. Copying a fixed number of bytes is quicker than a call.
  void append(Text part, Text whole) {
    if (part.size() > SHORT || size_t(end_of(whole) - part.data()) < SHORT) return append(part);
    std::memcpy(room(SHORT), part.data(), SHORT);
    end_ += part.size();
  }

  void fill_to(size_t wanted, char byte) {
    if (wanted <= size()) return;
    const size_t more = wanted - size();
    std::memset(room(more), byte, more);
    end_ += more;
  }

 private:
  [[gnu::noinline]] void resize_to(size_t capacity) {
    const size_t used = size();
    char* moved = static_cast<char*>(std::realloc(start_, std::max<size_t>(capacity, 1)));
    if (!moved) throw std::bad_alloc();
    start_ = moved;
    end_ = moved + used;
    limit_ = moved + capacity;
  }

  char *start_ = nullptr, *end_ = nullptr, *limit_ = nullptr;
};

// How many lines end in `text`, with LF, CRLF or CR.
inline int64_t count_lines(Text text) {
  if (text.empty()) return 0;
  int64_t count = text.back() == '\n' || text.back() == '\r';
  // A count of one byte lets the inner loop take many bytes at a time.
  constexpr size_t PART = 240;
  for (size_t start = 0; start < text.size() - 1; start += PART) {
    const char* bytes = text.data() + start;
    const size_t size = std::min(PART, text.size() - 1 - start);
    uint8_t part = 0;
    for (size_t i = 0; i < size; i++) {
      part += (bytes[i] == '\n') | ((bytes[i] == '\r') & (bytes[i + 1] != '\n'));
    }
    count += part;
  }
  return count;
}
