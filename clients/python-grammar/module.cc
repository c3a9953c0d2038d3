// The Python module over the library's C interface. _native.pyi says what each name does. Every
// call that may take long, or wait for another thread's call, releases the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <memory>
#include <stdexcept>

#include "grammar_service/library/lockstep_grammar.h"

namespace {

namespace nb = nanobind;
using nb::arg;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using Bitmask = nb::ndarray<int32_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

struct GrammarError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct LimitError : GrammarError {
  using GrammarError::GrammarError;
};

void Check(lockstep_status status) {
  if (status == LOCKSTEP_INVALID_ARGUMENT) throw GrammarError(lockstep_last_error());
  if (status == LOCKSTEP_LIMIT_EXCEEDED) throw LimitError(lockstep_last_error());
  if (status != LOCKSTEP_OK) throw std::runtime_error(lockstep_last_error());
}

// Owns an object that a function of the library makes in its last argument.
template <typename T, void (*kFree)(T*)>
class Handle {
 public:
  template <typename Make, typename... Arguments>
  explicit Handle(Make make, Arguments... arguments) {
    T* made = nullptr;
    Check(make(arguments..., &made));
    object_.reset(made);
  }

  T* get() const { return object_.get(); }

 private:
  std::unique_ptr<T, void (*)(T*)> object_{nullptr, kFree};
};

using Vocabulary = Handle<lockstep_vocabulary, lockstep_vocabulary_free>;
using Grammar = Handle<lockstep_grammar, lockstep_grammar_free>;
using Matcher = Handle<lockstep_matcher, lockstep_matcher_free>;
using ThreadPool = Handle<lockstep_thread_pool, lockstep_thread_pool_free>;

std::string AsJson(const nb::kwargs& options) {
  return nb::cast<std::string>(nb::module_::import_("json").attr("dumps")(options));
}

void MakeVocabulary(Vocabulary* self, const std::vector<nb::bytes>& texts,
                    const nb::iterable& end_ids, const nb::iterable& control_ids,
                    const nb::kwargs& limits) {
  std::vector<lockstep_token> tokens;
  tokens.reserve(texts.size());
  for (const nb::bytes& text : texts)
    tokens.push_back({text.c_str(), text.size(), LOCKSTEP_TOKEN_TEXT});
  for (const auto& [ids, kind] :
       {std::pair(control_ids, LOCKSTEP_TOKEN_CONTROL), {end_ids, LOCKSTEP_TOKEN_END}}) {
    for (const nb::handle each : ids) {
      int64_t id = 0;
      if (!nb::try_cast(each, id)) throw nb::type_error("a token id must be an integer");
      if (id < 0 || id >= std::ssize(tokens))
        throw GrammarError("token " + std::to_string(id) + " is outside the vocabulary");
      tokens[id].kind = kind;
    }
  }
  const std::string json = AsJson(limits);
  const nb::gil_scoped_release release;
  new (self) Vocabulary(lockstep_vocabulary_create, tokens.data(), tokens.size(), json.c_str());
}

Vocabulary LoadVocabulary(const std::filesystem::path& path, const nb::kwargs& limits) {
  const std::string json = AsJson(limits);
  const nb::gil_scoped_release release;
  return Vocabulary(lockstep_vocabulary_load, path.c_str(), json.c_str());
}

void MakeGrammar(Grammar* self, const std::string& kind, const std::string& text,
                 const nb::kwargs& options) {
  const std::string json = AsJson(options);
  const nb::gil_scoped_release release;
  new (self)
      Grammar(lockstep_grammar_compile, kind.c_str(), text.data(), text.size(), json.c_str());
}

uint32_t* RowOf(const Bitmask& bitmask, size_t row) {
  if (row >= bitmask.shape(0))
    throw std::out_of_range("the bitmask has no row " + std::to_string(row));
  return reinterpret_cast<uint32_t*>(bitmask.data()) + row * bitmask.shape(1);
}

// The list is copied with the GIL held, so no other thread can free a matcher during the call.
void FillBitmasks(const std::vector<std::pair<nb::object, size_t>>& pairs, const Bitmask& bitmask,
                  const ThreadPool* pool) {
  std::vector<const lockstep_matcher*> matchers;
  std::vector<uint32_t*> rows;
  for (const auto& [matcher, row] : pairs) {
    if (!nb::isinstance<Matcher>(matcher))
      throw nb::type_error("expected pairs of a Matcher and a row");
    matchers.push_back(nb::cast<const Matcher&>(matcher).get());
    rows.push_back(RowOf(bitmask, row));
  }
  const nb::gil_scoped_release release;
  Check(lockstep_fill_bitmasks(pool == nullptr ? nullptr : pool->get(), matchers.data(),
                               rows.data(), rows.size(), bitmask.shape(1)));
}

size_t Accept(const Matcher& self, const std::vector<int32_t>& tokens) {
  size_t count = 0;
  Check(lockstep_matcher_accept(self.get(), tokens.data(), tokens.size(), &count));
  return count;
}

// Calls read(buffer, capacity, &count) until the buffer is large enough.
template <typename Buffer, typename Read>
Buffer ReadWhole(Read read) {
  const nb::gil_scoped_release release;
  Buffer buffer;
  size_t count = 1024;
  do {
    buffer.resize(count);
    Check(read(buffer.data(), buffer.size(), &count));
  } while (count > buffer.size());
  buffer.resize(count);
  return buffer;
}

nb::bytes ForcedBytes(const Matcher& self) {
  const auto bytes =
      ReadWhole<std::string>(std::bind_front(lockstep_matcher_forced_bytes, self.get()));
  return nb::bytes(bytes.data(), bytes.size());
}

std::pair<std::vector<int32_t>, bool> Ending(const Matcher& self) {
  bool is_final = false;
  auto tokens = ReadWhole<std::vector<int32_t>>(
      std::bind_front(lockstep_matcher_ending, self.get(), &is_final));
  return {std::move(tokens), is_final};
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  const nb::exception<GrammarError> grammar_error(module, "GrammarError", PyExc_ValueError);
  const nb::exception<LimitError> limit_error(module, "LimitError", grammar_error);

  nb::class_<Vocabulary>(module, "Vocabulary")
      .def("__init__", MakeVocabulary, arg("tokens"), arg("end_ids"),
           arg("control_ids") = nb::tuple(), arg("limits"))
      .def_static("load", LoadVocabulary, arg("path"), arg("limits"))
      .def_prop_ro("token_count", [](const Vocabulary& self) {
        return lockstep_vocabulary_token_count(self.get());
      });

  nb::class_<Grammar>(module, "Grammar")
      .def("__init__", MakeGrammar, arg("kind"), arg("text"), arg("options"))
      .def_prop_ro("report", [](const Grammar& self) {
        return nb::module_::import_("json").attr("loads")(lockstep_grammar_report(self.get()));
      });

  nb::class_<Matcher>(module, "Matcher")
      .def(
          "__init__",
          [](Matcher* self, const Grammar& grammar, const Vocabulary& vocabulary, bool strips) {
            new (self) Matcher(lockstep_matcher_create, grammar.get(), vocabulary.get(), strips);
          },
          arg("grammar"), arg("vocabulary"), nb::kw_only(), arg("strips_leading_space") = false,
          WithoutGil())
      .def(
          "fork", [](const Matcher& self) { return Matcher(lockstep_matcher_fork, self.get()); },
          WithoutGil())
      .def("accept", Accept, arg("tokens"), WithoutGil())
      .def(
          "roll_back",
          [](const Matcher& self, size_t count) {
            Check(lockstep_matcher_roll_back(self.get(), count));
          },
          arg("count"), WithoutGil())
      .def(
          "fill_bitmask",
          [](const Matcher& self, const Bitmask& bitmask, size_t row) {
            Check(lockstep_matcher_fill_bitmask(self.get(), RowOf(bitmask, row), bitmask.shape(1)));
          },
          arg("bitmask").noconvert(), arg("row") = 0, WithoutGil())
      .def("forced_bytes", ForcedBytes)
      .def("ending", Ending)
      .def_prop_ro(
          "token_count",
          [](const Matcher& self) { return lockstep_matcher_token_count(self.get()); },
          WithoutGil())
      .def_prop_ro(
          "is_complete",
          [](const Matcher& self) { return lockstep_matcher_is_complete(self.get()); },
          WithoutGil())
      .def_prop_ro(
          "is_finished",
          [](const Matcher& self) { return lockstep_matcher_is_finished(self.get()); },
          WithoutGil());

  nb::class_<ThreadPool>(module, "ThreadPool")
      .def(
          "__init__",
          [](ThreadPool* self, size_t count) {
            new (self) ThreadPool(lockstep_thread_pool_create, count);
          },
          arg("thread_count") = 0);

  module.def("fill_bitmasks", FillBitmasks, arg("rows"), arg("bitmask").noconvert(),
             arg("pool").none() = nb::none());
}
