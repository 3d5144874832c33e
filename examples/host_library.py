"""A small library that lets its users plug in steps, and shows them nothing of its own pipeline."""

from etlrelay import Buffer, Filter, Pipeline, sink, source


class SearchIndex:
    """Takes any steps from text to text: functions, objects with `process`, or composed steps."""

    def __init__(self, *steps):
        self._steps = steps
        self.words = {}

    def add(self, documents):
        Pipeline(source(documents), self._steps, Buffer(100) | sink(self._store)).run()

    def _store(self, chunks):
        for chunk in chunks:
            for document in chunk:
                for word in document.split():
                    self.words.setdefault(word, []).append(document)


# What a user of that library writes:


class Redact:
    def __init__(self, word):
        self.word = word

    def process(self, text):
        return text.replace(self.word, "#" * len(self.word))


tidy = str.strip | Filter(bool) | str.lower

index = SearchIndex(tidy, Redact("secret"))
index.add(["  The secret plan ", "", "The other plan"])
print(index.words["plan"])

# A composed step also works on any iterable, with no source or sink.
print(list(tidy.stream([" Hello ", " "])))
