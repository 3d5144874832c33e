// An Arrow array that is built a value at a time, and then handed to Python.
#pragma once

#include <memory>
#include <vector>

#include "arrow.h"

class Builder {
 public:
  Builder(Type of, size_t rows) : type(of), values_((rows + 1) * type.width + 8) {
    if (type.kind == Kind::Text || type.kind == Kind::List) push_integer(0);
  }

  Builder(const ArrowSchema& schema, size_t rows) : Builder(type_of(schema), rows) {
    children.reserve(schema.n_children);
    for (int64_t i = 0; i < schema.n_children; i++) {
      children.emplace_back(*schema.children[i], rows);
    }
  }

  // For integers, dates and timestamps of any width, which must hold `value`.
  void add_integer(int64_t value) {
    push_integer(value);
    length++;
  }

  template <class T>
  void add(T value) {
    values_.push(value);
    length++;
  }

  void add_boolean(bool value) {
    values_.fill_to(length / 8 + 1, 0);
    values_.data()[length / 8] |= char(value << length % 8);
    length++;
  }

  // Each ends a value, whose parts have gone to `characters` or to `children`.
  void end_text() { add_integer(characters.size()); }
  void end_list() { add_integer(children.front().length); }
  void end_struct() { length++; }

  void add_null() {
    validity_.fill_to(length / 8 + 1, ALL_VALID);
    validity_.data()[length / 8] &= char(~(1 << length % 8));
    null_count_++;
    switch (type.kind) {
      case Kind::Boolean: return add_boolean(false);
      case Kind::Text: return end_text();
      case Kind::List: return end_list();
      case Kind::Struct:
        for (Builder& child : children) child.add_null();
        return end_struct();
      case Kind::Decimal: values_.push<int64_t>(0); return add<int64_t>(0);
      default: return add_integer(0);
    }
  }

  // Each array owns its own bytes, as Python may drop one column and keep another.
  void export_to(ArrowArray& out) && {
    auto owner = std::make_unique<Exported>(std::move(*this));
    out = owner->array();
    out.private_data = owner.release();
    out.release = [](ArrowArray* array) {
      delete static_cast<Exported*>(array->private_data);
      array->release = nullptr;
    };
  }

  Type type;
  int64_t length = 0;
  Buffer characters;
  std::vector<Builder> children;

 private:
  static constexpr char ALL_VALID = char(0xff);

  class Exported {
   public:
    explicit Exported(Builder&& built)
        : kind_(built.type.kind),
          length_(built.length),
          null_count_(built.null_count_),
          buffers_{std::move(built.validity_), std::move(built.values_),
                   std::move(built.characters)} {
      if (null_count_) buffers_[0].fill_to(length_ / 8 + 1, ALL_VALID);
      for (int i = 0; i < 3; i++) {
        buffers_[i].shrink();
        addresses_[i] = i || null_count_ ? buffers_[i].data() : nullptr;
      }
      children_.reserve(built.children.size());
      for (Builder& child : built.children) {
        std::move(child).export_to(children_.emplace_back());
        pointers_.push_back(&children_.back());
      }
    }

    ArrowArray array() {
      ArrowArray array{};
      array.length = length_;
      array.null_count = null_count_;
      array.n_buffers = kind_ == Kind::Null     ? 0
                        : kind_ == Kind::Struct ? 1
                        : kind_ == Kind::Text   ? 3
                                                : 2;
      array.buffers = addresses_;
      array.n_children = int64_t(pointers_.size());
      array.children = pointers_.data();
      return array;
    }

   private:
    struct Child : ArrowArray {
      Child() : ArrowArray{} {}
      ~Child() {
        if (release) release(this);  // unless its consumer has moved it
      }
    };

    Kind kind_;
    int64_t length_, null_count_;
    Buffer buffers_[3];
    const void* addresses_[3];
    std::vector<Child> children_;
    std::vector<ArrowArray*> pointers_;
  };

  // The lowest bytes come first, so those past the type's width are left to be overwritten.
  void push_integer(int64_t value) {
    char* at = values_.room(sizeof value);
    std::memcpy(at, &value, sizeof value);
    values_.written_to(at + type.width);
  }

  Buffer values_, validity_;
  int64_t null_count_ = 0;
};
