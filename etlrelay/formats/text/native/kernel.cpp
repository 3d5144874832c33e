// The text kernel's C interface, which kernel.py calls. It needs no Python and holds no state.
//
// Each function takes over `schema` and `input`, and fills `result` only if it gives DONE.
// The schema's metadata holds the options. Text must have been checked to be UTF-8.

#include "read_csv.h"
#include "read_json.h"
#include "write_csv.h"
#include "write_json.h"

#if defined(_WIN32)
#define EXPORTED extern "C" __declspec(dllexport)
#elif defined(__GNUC__)
#define EXPORTED extern "C" __attribute__((visibility("default")))
#else
#define EXPORTED extern "C"
#endif

namespace {

enum Status { DONE, DECLINED, OUT_OF_MEMORY };

constexpr int64_t LONGEST_BLOCK = INT32_MAX;  // as the offsets of text have 32 bits

template <class Work>
int answer(ArrowSchema* schema, ArrowArray* input, ArrowArray* result, Work work) noexcept {
  Status status = DONE;
  try {
    work().export_to(*result);
  } catch (const std::bad_alloc&) {
    status = OUT_OF_MEMORY;
  } catch (...) {
    status = DECLINED;
  }
  schema->release(schema);
  input->release(input);
  return status;
}

// `input` is an array of bytes.
template <class Reader>
Builder read_block(const ArrowSchema& schema, const ArrowArray& input, int64_t& lines) {
  require(0 < input.length && input.length <= LONGEST_BLOCK);
  const Text block(static_cast<const char*>(input.buffers[1]) + input.offset, input.length);
  lines = count_lines(block);
  return Reader(schema, block, lines).read();
}

// The result is a text for each row.
template <class Writer>
Builder write_records(Writer& writer, int64_t rows) {
  constexpr int64_t SAMPLE_ROWS = 64;
  Builder records(Type{Kind::Text, 8}, rows);
  for (int64_t row = 0; row < rows; row++) {
    // One guess at the whole size saves copying the records each time that they double.
    if (row == SAMPLE_ROWS) {
      constexpr size_t MOST_GUESSED = 16 << 20;
      const size_t guess = records.characters.size() / SAMPLE_ROWS * rows * 9 / 8;
      records.characters.room(std::min(guess, MOST_GUESSED));
    }
    writer.write_record(row, records.characters);
    records.end_text();
  }
  return records;
}

}  // namespace

// `note` becomes the number of line ends.
EXPORTED int read_csv(ArrowSchema* schema, ArrowArray* input, ArrowArray* result, int64_t* note) {
  return answer(schema, input, result,
                [&] { return read_block<CsvReader>(*schema, *input, *note); });
}

EXPORTED int read_jsonl(ArrowSchema* schema, ArrowArray* input, ArrowArray* result, int64_t* note) {
  return answer(schema, input, result,
                [&] { return read_block<JsonlReader>(*schema, *input, *note); });
}

// `input` is an array of text, and `schema` is the field to make of it.
EXPORTED int read_cells(ArrowSchema* schema, ArrowArray* input, ArrowArray* result, int64_t*) {
  return answer(schema, input, result, [&] {
    ArrowSchema text{};
    text.format = "u";
    const View texts(text, *input);
    Builder values(*schema, texts.length);
    CellReader cells(Options(*schema), values.type);
    for (int64_t row = 0; row < texts.length; row++) {
      if (texts.is_null(row)) {
        values.add_null();
      } else {
        cells.add(texts.text(row), texts.characters, values);
      }
    }
    return values;
  });
}

// `note` becomes 1 if some text may be a formula.
EXPORTED int write_csv(ArrowSchema* schema, ArrowArray* input, ArrowArray* result, int64_t* note) {
  return answer(schema, input, result, [&] {
    CsvWriter writer(*schema, *input);
    Builder records = write_records(writer, input->length);
    *note = writer.may_have_formula;
    return records;
  });
}

EXPORTED int write_json(ArrowSchema* schema, ArrowArray* input, ArrowArray* result, int64_t*) {
  return answer(schema, input, result, [&] {
    JsonWriter writer(*schema, *input);
    return write_records(writer, input->length);
  });
}
